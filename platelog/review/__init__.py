"""The web app in which a reviewer checks and corrects meals."""

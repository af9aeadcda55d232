"""The Beam graphs and their runner options."""

"""Keras networks and their export to a model repository."""

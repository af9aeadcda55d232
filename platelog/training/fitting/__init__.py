"""Fits each head on cached encoder features, using only the train splits."""

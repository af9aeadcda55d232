"""Fits the heads that read the crop of a dish, on the cached features of the frozen encoders."""

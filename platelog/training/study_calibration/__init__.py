"""Fits a study's calibration to weighed photos, or to weighed records that are matched to its log."""

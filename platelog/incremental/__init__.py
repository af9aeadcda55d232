"""Incremental processing of one participant's frames, as plain functions without Beam."""

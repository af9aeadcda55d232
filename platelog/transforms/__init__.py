"""One PTransform for each pipeline stage, each a thin wrapper around plain functions."""

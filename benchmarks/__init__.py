"""Benchmarks of speed, memory and robustness, and the builders of their inputs."""

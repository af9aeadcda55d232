"""Training data, the simulator, fitting of the heads, and evaluation."""

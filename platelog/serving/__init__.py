"""The TF-Serving Predict client and the embedded server."""

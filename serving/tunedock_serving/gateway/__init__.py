"""The HTTP front of TorchServe: keys, limits, readiness, errors and metrics."""

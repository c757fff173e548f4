"""Fitting a model: batches, checkpoints, speed and devices. None of it knows one task from another."""

"""Fitting a model: batches, checkpoints and speed. None of it knows one task from another."""

"""The schema of a stack file, with one module for each group of settings."""

"""A model as any target deploys it: its settings, release, size and command."""

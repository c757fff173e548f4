"""Embeddings: their files, prompts, losses and scores."""

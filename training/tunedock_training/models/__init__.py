"""Finding, loading and tokenizing for a transformers model, whatever its task."""

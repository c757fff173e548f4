"""The fast path: the same arithmetic as transformers' models, with nothing computed that an answer does not use."""

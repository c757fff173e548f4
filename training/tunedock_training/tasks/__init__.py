"""All that differs between tasks in training. `data.py` and `base.py` give their shape, and each has a folder."""

"""Importing torch makes a million objects that all stay. Collecting among them takes a fifth of a process's start."""

import gc

_USUAL_THRESHOLDS = gc.get_threshold()


def defer_collection() -> None:
    gc.set_threshold(200_000)


def resume_collection() -> None:
    """Objects that exist now are never examined again, not even at exit."""
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)

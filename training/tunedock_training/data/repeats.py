"""Texts that occur more than once: duplicates, conflicting labels, and leaks into validation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunedock_training.data.examples import LabelledRows
from tunedock_training.data.rows import Rows

_SHOWN = 10


def duplicates(rows: Rows) -> dict[str, Any]:
    """Rows whose text is on an earlier line too."""
    repeated = np.ones(len(rows), dtype=np.bool_)
    repeated[np.unique(rows.keys, return_index=True)[1]] = False
    return _finding(rows.lines[repeated])


def conflicts(rows: LabelledRows) -> dict[str, Any]:
    """Rows whose text has other labels elsewhere. The lines of one text are listed together."""
    order = np.argsort(rows.texts.keys, kind="stable")
    keys, labels = rows.texts.keys[order], rows.combination[order]
    disputed = keys[1:][(keys[1:] == keys[:-1]) & (labels[1:] != labels[:-1])]
    return _finding(rows.lines[order[np.isin(keys, disputed)]])


def overlap(train: Rows, validation: Rows) -> dict[str, Any]:
    """Validation rows whose text is also trained on."""
    return _finding(validation.lines[np.isin(validation.keys, train.keys)])


def _finding(lines: NDArray[np.int64]) -> dict[str, Any]:
    return {"rows": len(lines), "first_lines": lines[:_SHOWN].tolist()}

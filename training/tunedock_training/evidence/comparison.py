"""The verdict on two models that have answered the same rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunedock.errors import UserError
from tunedock.tasks.base import Score
from tunedock_training.data.writers import write_rows

_SHOWN = 20
# A bootstrap is too sure of itself on a handful: even five out of five happens by chance one time in sixteen.
_FEWEST_CHANGES = 6


class Comparison(NamedTuple):
    """What a task finds of models A and B."""

    scores: Sequence[Mapping[str, float]]
    intervals: Mapping[str, tuple[float, float]]
    """Of B minus A."""
    deciding: str
    """The score that decides, unless the user names one."""
    lines: NDArray[np.int64]
    changed: NDArray[np.bool_]
    describe: Callable[[int], dict[str, Any]]
    """A row's `a`, `b` and `text`, after what it should be."""
    right: Sequence[NDArray[np.bool_]] | None = None
    """For each model, where an answer can be simply right or wrong."""


def conclude(found: Comparison, known: Mapping[str, Score], asked: str | None, out: Path | None) -> dict[str, Any]:
    (old, new), score = found.scores, asked or found.deciding
    if score in known and score not in new:
        score = known[score].same_as or score
    if score not in new:
        raise UserError(f"These models and rows give no {score}. Pass --score with one of {', '.join(new)}.")
    was_right, is_right = found.right or [np.zeros_like(found.changed)] * 2
    other = "changed" if found.right is None else "still wrong"

    def changes() -> Iterator[dict[str, Any]]:
        for at in np.flatnonzero(found.changed).tolist():
            change = "fixed" if is_right[at] else "broken" if was_right[at] else other
            yield {"line": int(found.lines[at]), "change": change, **found.describe(at)}

    if out is not None:
        write_rows(changes(), out)
    low, high = found.intervals[score] if found.changed.sum() >= _FEWEST_CHANGES else (0, 0)
    if score in known and known[score].lower_is_better:
        low, high = -high, -low
    return {
        "verdict": "better" if low > 0 else "worse" if high < 0 else "no clear difference",
        "judged_by": score,
        "rows": len(found.lines),
        "scores": {
            name: {"a": old[name], "b": value, "difference": value - old[name], "interval": found.intervals[name]}
            for name, value in new.items()
        },
        "changed": int(found.changed.sum()),
        "fixed": int((is_right & ~was_right).sum()),
        "broken": int((was_right & ~is_right).sum()),
        "changed_rows": list(islice(changes(), _SHOWN)),
    }

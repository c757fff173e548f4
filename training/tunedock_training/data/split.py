"""Holding out validation rows."""

import random
from collections import defaultdict
from collections.abc import Sequence

from tunedock_training.data.examples import Example
from tunedock_training.data.tables import fold


def split(rows: Sequence[Example], fraction: float, seed: int) -> tuple[list[Example], list[Example]]:
    """Holds out `fraction` of each label's distinct texts. No text is on both sides, and every label stays in train."""
    keys = [fold(row.text) for row in rows]
    by_label: dict[str, set[str]] = defaultdict(set)
    for key, row in zip(keys, rows, strict=True):
        by_label[row.label].add(key)

    generator = random.Random(seed)
    # Sorted first, so that the split does not depend on the order of the file.
    shuffled = [generator.sample(sorted(texts), len(texts)) for _, texts in sorted(by_label.items())]
    kept = {texts[-1] for texts in shuffled}
    held_out = {key for texts in shuffled for key in texts[: max(1, round(fraction * len(texts)))]} - kept
    return (
        [row for key, row in zip(keys, rows, strict=True) if key not in held_out],
        [row for key, row in zip(keys, rows, strict=True) if key in held_out],
    )

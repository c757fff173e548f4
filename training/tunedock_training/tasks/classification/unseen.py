"""Texts that are like a file's and were not trained on. Two precisions can be compared on them, with no labels."""

import random
from collections import defaultdict

from tunedock_training.data.columns import fold
from tunedock_training.data.examples import LabelledRows

_TRIES_EACH = 20


def recombine(rows: LabelledRows, count: int) -> list[str]:
    """Up to `count` texts, each the start of one row and the end of another with the same labels."""
    generator = random.Random(0)
    alike = defaultdict(list)
    for at, combination in enumerate(rows.combination.tolist()):
        alike[combination].append(at)
    known, texts = set(map(fold, rows.texts)), list[str]()
    for _ in range(count * _TRIES_EACH):
        first = generator.randrange(len(rows))
        second = generator.choice(alike[int(rows.combination[first])])
        # Chinese, Japanese and Thai are written with no spaces.
        space = " " if " " in rows.texts[first] + rows.texts[second] else ""
        start, end = (rows.texts[at].split(" ") if space else list(rows.texts[at]) for at in (first, second))
        text = space.join(
            start[: round(len(start) * generator.uniform(0.5, 1))] + end[int(len(end) * generator.uniform(0, 0.6)) :]
        ).strip()
        if text and fold(text) not in known:
            known.add(fold(text))
            texts.append(text)
        if len(texts) == count:
            break
    return texts

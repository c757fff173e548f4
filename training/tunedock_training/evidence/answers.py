"""How right a generator's answers are, beside those in a file."""

import json
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

# Shorter answers are labels or values, which are either right or wrong.
_FREE_TEXT_CHARACTERS = 30
_THOUGHT = re.compile(r"\s*<think>.*?</think>\s*", re.DOTALL)


def split_thought(answer: str) -> tuple[str, str]:
    end = found.end() if (found := _THOUGHT.match(answer)) else 0
    return answer[:end], answer[end:]


def parse_json(text: str) -> Any:
    """Raises ValueError for all that a strict parser refuses."""

    def refuse(name: str) -> NoReturn:
        raise ValueError(f"{name} is no number")

    try:
        return json.loads(text, parse_constant=refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _record(text: str) -> Any:
    """An object or an array, or else None."""
    with suppress(ValueError):
        if isinstance(value := parse_json(text), dict | list):
            return value
    return None


def _leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if isinstance(value, dict | list) and value:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, (*path, key))
    else:
        yield path, json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def _fields(record: Any) -> Counter[object]:
    """Each value with its keys. An item's place in a list does not count, and what is null or empty is no field."""
    filled = ((path, leaf) for path, leaf in _leaves(record) if leaf not in ("null", "[]", "{}"))
    return Counter((tuple(key for key in path if isinstance(key, str)), leaf) for path, leaf in filled)


class AnswerScores:
    def __init__(self, expected: Sequence[str], written: Sequence[str]) -> None:
        wanted, given = list(map(_record, expected)), list(map(_record, written))
        self.is_right = np.array(
            [
                text.strip() == answer.strip() if true is None else dict(_leaves(true)) == dict(_leaves(found))
                for text, answer, true, found in zip(expected, written, wanted, given, strict=True)
            ]
        )
        self._has_record = np.array([each is not None for each in wanted])
        self._records: NDArray[np.float64] | None = None
        self._overlaps: NDArray[np.float64] | None = None
        if self._has_record.mean() > 0.5:
            fields = zip(map(_fields, wanted), map(_fields, given), given, strict=True)
            counts = [(found is not None, (a & b).total(), a.total() + b.total()) for a, b, found in fields]
            self._records = np.array(counts, np.float64) * self._has_record[:, None]
        elif statistics.median(map(len, expected)) >= _FREE_TEXT_CHARACTERS:
            from sacrebleu import sentence_chrf

            pairs = zip(expected, written, strict=True)
            self._overlaps = np.array([sentence_chrf(answer, [text]).score / 100 for text, answer in pairs])

    def scores(self, rows: NDArray[np.intp] | slice = slice(None)) -> dict[str, float]:
        scores = {"exact_match": float(self.is_right[rows].mean())}
        if self._records is not None:
            valid, shared, both = self._records[rows].sum(0).tolist()
            scores["valid_json"] = valid / max(1, int(self._has_record[rows].sum()))
            scores["field_f1"] = 2 * shared / both if both else scores["exact_match"]
        return scores if self._overlaps is None else scores | {"chrf": float(self._overlaps[rows].mean())}

"""Whether one generator is better than another on the same rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunedock_serving.predictors.generation import Generator
from tunedock_training.data.text_rows import TextRows
from tunedock_training.evidence.answers import AnswerScores
from tunedock_training.evidence.bootstrap import resampled_intervals
from tunedock_training.evidence.comparison import Comparison
from tunedock_training.tasks.generation.answering import answer_rows, has_answers
from tunedock_training.tasks.generation.perplexity import all_losses, perplexity
from tunedock_training.tasks.generation.transcripts import encode_rows

_LEAST_CHANGE = 1e-3


def compare_generators(models: Sequence[Generator], rows: TextRows) -> Comparison:
    encoded = [encode_rows(model, rows) for model in models]
    losses = [
        np.bincount(each.targets, all_losses(model, each), len(rows))
        for model, each in zip(models, encoded, strict=True)
    ]
    # Both are counted in B's tokens, or the model that cuts a text more finely would seem the better.
    tokens = np.bincount(encoded[1].targets, encoded[1].counts, len(rows))
    answers = [list(answer_rows(model, rows)) for model in models] if has_answers(rows) else []
    marks = [AnswerScores([row.expected for row in each], [row.written for row in each]) for each in answers]

    def scores(model: int, chosen: NDArray[np.intp]) -> dict[str, float]:
        found = perplexity(losses[model][chosen].sum(), tokens[chosen].sum())
        return found | marks[model].scores(chosen) if marks else found

    def describe(at: int) -> dict[str, Any]:
        if answers:
            old, new = (each[at] for each in answers)
            return {"answer": new.expected, "a": old.written, "b": new.written, "text": new.prompt}
        before, after = (f"{perplexity(each[at], tokens[at])['perplexity']:.2f}" for each in losses)
        return {"a": before, "b": after, "text": rows.texts[at]}

    whole, intervals = resampled_intervals(len(rows), scores)
    deciding = next(name for name in ("field_f1", "chrf", "exact_match", "perplexity") if name in intervals)
    if not answers:
        changed = np.abs(losses[0] - losses[1]) > _LEAST_CHANGE * tokens
        return Comparison(whole, intervals, deciding, rows.lines, changed, describe)
    right = [each.is_right for each in marks]
    differ = np.array([old.written != new.written for old, new in zip(*answers, strict=True)])
    return Comparison(whole, intervals, deciding, rows.lines, differ & ~(right[0] & right[1]), describe, right)

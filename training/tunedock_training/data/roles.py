"""Which columns hold rows that have no labels, where the user has not named them all."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tunedock.errors import UserError
from tunedock.recipe import COLUMN_KEYS, Layout
from tunedock_training.data.columns import HEADER_SEARCH_LINES, as_list, find_column, name_key, option
from tunedock_training.data.survey import Column, survey, unused

Columns = dict[str, Any]
"""By role, which is a key of `Layout`."""

LIKE_PAIRS = (("sentence1", "sentence2"), ("text1", "text2"), ("question1", "question2"), ("premise", "hypothesis"))
"""Two texts of one kind, and not a query and its document."""
_CONTEXTS = ("input", "context")
_OPTIONAL = {"similarity": ("similarity", "score", "similarity_score", "relatedness_score"), "negative": ("negative",)}
ALIKE = {"true": 1.0, "yes": 1.0, "entailment": 1.0, "duplicate": 1.0, "paraphrase": 1.0, "relevant": 1.0}
ALIKE |= {"similar": 1.0, "match": 1.0, "equivalent": 1.0, "neutral": 0.5}
ALIKE |= {f"not {word}": 0.0 for word in ALIKE} | {"false": 0.0, "no": 0.0, "contradiction": 0.0}
ALIKE |= {"irrelevant": 0.0, "dissimilar": 0.0, "different": 0.0, "no match": 0.0}
"""The similarity that a word stands for."""
_VERDICT_NAMES = {"label", "labels", "class", "target", "relevance", "rating", "judgment", "judgement", "score", "y"}


class RowShapes(NamedTuple):
    """The ways in which a task's files can be laid out."""

    known: Sequence[Columns]
    """Usual names for the columns, the likeliest first."""
    advice: str
    """For a file that has none of them."""
    dialogue: bool = False
    """Whether rows are plain texts, exchanges or conversations that a model learns to write."""


def named_columns(values: Mapping[str, Any]) -> Columns:
    return {role: values[role] for role in COLUMN_KEYS if role != "label" and values.get(role) is not None}


def columns_of(layout: Layout) -> Columns:
    """Of a layout that has been settled."""
    columns = named_columns(layout.model_dump())
    is_dialogue = columns.keys() & {"prompt", "answer", "messages"}
    return {role: name for role, name in columns.items() if role != "text" or not is_dialogue}


def settle_columns(
    path: Path, layout: Layout, kind: RowShapes, given: Columns, remembered: Columns | None = None
) -> tuple[Columns, dict[str, Column]]:
    """The columns by role, and all that the file has.

    `remembered` are those that a model was trained on. With them, a file of bare texts will do too.
    """
    shapes = [*([remembered] if remembered else []), *kind.known]
    if remembered or kind.dialogue:
        shapes += [{"text": name} for name in (layout.text, "text")]
    needed = given.keys() - _OPTIONAL.keys()
    shapes = [shape | given for shape in shapes if needed <= shape.keys()]
    if not shapes:
        raise UserError(f"The columns {', '.join(given)} cannot all be named at once. {kind.advice}")
    complete = any(shape.keys() - _OPTIONAL.keys() == needed for shape in shapes)
    cells = survey(path, layout, given)
    if complete and any(isinstance(name, int) for name in given.values()):
        found: Columns | None = given
    else:
        # If the user named every column, the reader says best which one is missing.
        found = next((each for each in shapes if _has(path, cells, list(each.values()))), given if complete else None)
    if found is None and not cells:
        raise UserError(f"{path} has no rows below its first line. Add rows to it.")
    if found is None:
        names = ", ".join(f"{name[:40]!r}" for name in islice(cells, 20))
        raise UserError(f"Cannot tell which columns of {path} to use; it has {names}. {kind.advice}")
    if "pair" in found:
        for role, usual in _OPTIONAL.items():
            found = next(({role: name} for name in usual if _has(path, cells, [name])), {}) | found
        if "similarity" not in found:
            _refuse_unnamed_verdicts(path, unused(cells, found.values()))
    elif isinstance(found.get("prompt"), str) and found != remembered:
        others = unused(cells, found.values())
        contexts = [name for name in _CONTEXTS if _has(path, others, [name])]
        found = found | {"prompt": [found["prompt"], *contexts]} if contexts else found
    return found, cells


def input_column(path: Path, layout: Layout, fallbacks: Sequence[tuple[str, Any]]) -> Columns:
    """For `predict`: the column of texts, of prompts or of chats. `fallbacks` are roles and names to try last."""
    if isinstance(layout.text, int):
        return {"text": layout.text}
    if isinstance(layout.prompt, int):
        return {"prompt": layout.prompt}
    cells = survey(path, layout, {}, None if isinstance(layout.prompt, list) else HEADER_SEARCH_LINES)
    choices = [("prompt", layout.prompt), ("text", layout.text), ("text", "text"), ("text", "prompt"), *fallbacks]
    return next(({role: name} for role, name in choices if name and _has(path, cells, [name])), {"text": layout.text})


def _has(path: Path, cells: Mapping[str, Any], columns: Sequence[Any]) -> bool:
    return all(find_column(path, list(cells), name) is not None for column in columns for name in as_list(column))


def _refuse_unnamed_verdicts(path: Path, others: Mapping[str, Column]) -> None:
    """Training would pull together the pairs that such a column marks as unlike."""
    for name, column in others.items():
        marks, last_word = set(map(name_key, column.marks - {"-"})), name_key(name).rpartition(" ")[2]
        if last_word.endswith("id") or all(ALIKE.get(mark) == 1 or mark == "1" for mark in marks):
            continue
        if column.marks <= {"0", "1", "-1"} or marks <= ALIKE.keys() or last_word in _VERDICT_NAMES:
            shown = ", ".join(repr(value[:20]) for value in sorted(column.values)[:4])
            raise UserError(
                f"The column {name[:40]!r} of {path} ({shown}) may mark some pairs as unlike. If it is higher or true "
                f"for closer pairs, name it with {option('similarity')}. Otherwise keep only the pairs that belong "
                "together, and name it in data.ignore."
            )

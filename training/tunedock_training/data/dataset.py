"""What a recipe trains on: its rows, its labels and its validation set."""

from collections.abc import Sequence
from dataclasses import dataclass

from tunedock.errors import UserError
from tunedock.recipe import Recipe
from tunedock_training.data.examples import Example, Examples, label_key, list_labels, read_examples
from tunedock_training.data.split import split

_POSITIVE_NAMES = {"positive", "pos", "true", "yes", "1"}


@dataclass(frozen=True)
class Dataset:
    source: Examples
    """The train file, before any split."""
    train: list[Example]
    validation: list[Example]
    labels: list[str]
    positive_label: str | None


def load_dataset(recipe: Recipe) -> Dataset:
    data = recipe.data
    source = read_examples(data.train, data)
    labels = list(source.label_counts())
    if len(labels) < 2:
        raise UserError(
            f"Every row of {data.train} has the label {list_labels(labels)}, and a classifier needs two or more. "
            "Add rows, or name another column with data.label."
        )
    if len(labels) > max(20, len(source.rows) / 2):
        raise UserError(
            f"The column {data.label!r} of {data.train} has {len(labels)} different values in {len(source.rows)} "
            "rows, so it looks like an id or a text. Name the column of labels with data.label."
        )
    if data.validation is None:
        train, validation = split(source.rows, data.validation_fraction, recipe.training.seed)
    else:
        train, validation = source.rows, read_examples(data.validation, data, labels).rows
    return Dataset(source, train, validation, labels, find_positive_label(labels, data.positive_label))


def find_positive_label(labels: Sequence[str], named: str | None) -> str | None:
    """Of two labels, the one named or the one that reads as positive. Order never decides."""
    if named is None:
        matches = [label for label in labels if label_key(label) in _POSITIVE_NAMES]
        # Beside 2, as in a rating, 1 is the lower grade.
        is_scale = all(label.isdecimal() for label in labels) and "0" not in labels
        return matches[0] if len(labels) == 2 and len(matches) == 1 and not is_scale else None
    matches = [label for label in labels if label_key(label) == label_key(named)]
    if len(labels) != 2 or not matches:
        raise UserError(
            f"The positive label {named!r} must be one of exactly two labels, and the labels are "
            f"{list_labels(labels)}. Correct it or leave it out."
        )
    return matches[0]

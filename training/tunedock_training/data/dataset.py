"""What a classifier's recipe trains on: its rows, its labels and its validation set."""

import sys
from dataclasses import dataclass

import numpy as np

from tunedock.errors import UserError
from tunedock.recipe import Layout, Recipe
from tunedock_training.data.examples import Examples, LabelledRows, looks_like_an_id, read_examples
from tunedock_training.data.labels import find_positive_label, label_key, list_labels
from tunedock_training.data.split import hold_out


@dataclass(frozen=True)
class Dataset:
    source: Examples
    """The train file, before any split."""
    train: LabelledRows
    validation: LabelledRows
    labels: list[str]
    positive_label: str | None
    layout: Layout
    """What the model remembers of how to read files: the columns and their meaning, and not how this one was saved."""


def load_dataset(recipe: Recipe) -> Dataset:
    data = recipe.data
    source = read_examples(data.train, data)
    counts = source.rows.label_counts()
    labels = list(counts)
    if len(labels) < 2:
        raise UserError(
            f"Every row of {data.train} has the label {list_labels(labels)}, and a classifier needs two or more. "
            "Add rows, or name another column with data.label."
        )
    rows = len(source.rows)
    if len(labels) > max(20, rows / 2) or (len(labels) == rows > 4 and not source.multi_label):
        raise looks_like_an_id(data.train, data, len(labels), rows)
    if lone := [label for label, count in counts.items() if count == 1]:
        print(f"{data.train}: labels on only one row, perhaps a slip or a total: {list_labels(lone)}", file=sys.stderr)
    layout = Layout(
        **data.model_dump(include={"text", "label", "label_names", "label_separator"}), multi_label=source.multi_label
    )
    if data.validation is None:
        train, validation = split(source.rows, data.validation_fraction, recipe.training.seed)
    else:
        same_kind = data.model_copy(update={"multi_label": source.multi_label})
        train, validation = source.rows, read_examples(data.validation, same_kind, labels).rows
    weights = recipe.training.class_weights
    if isinstance(weights, dict) and (unknown := set(map(label_key, weights)) - set(map(label_key, labels))):
        raise UserError(
            f"training.class_weights names {min(unknown)!r}, and the labels are {list_labels(labels)}. Correct it."
        )
    return Dataset(source, train, validation, labels, _positive_label(recipe, labels, source.multi_label), layout)


def split(rows: LabelledRows, fraction: float, seed: int) -> tuple[LabelledRows, LabelledRows]:
    """Holds out `fraction` of each label. A row with several counts for its rarest, and every label stays in train."""
    counts = rows.label_counts()
    rarity = {label: rank for rank, label in enumerate(sorted(counts, key=counts.__getitem__))}
    strata = np.array([min((rarity.get(each, -1) for each in labels), default=-1) for labels in rows.combinations])
    keys = rows.texts.keys
    held = hold_out(keys, strata[rows.combination], fraction, seed)
    for label in sorted(counts.keys() - rows.take(~held).label_counts().keys()):
        has_label = np.array([label in labels for labels in rows.combinations])[rows.combination]
        held &= keys != keys[has_label].min()
    return rows.take(~held), rows.take(held)


def _positive_label(recipe: Recipe, labels: list[str], multi_label: bool) -> str | None:
    named = recipe.data.positive_label
    if multi_label:
        if named is not None:
            raise UserError("data.positive_label has no meaning when a text can have several labels. Remove it.")
        return None
    names = {label_key(label): name for label, name in (recipe.data.label_names or {}).items()}
    return find_positive_label(labels, named and names.get(label_key(named), named))

"""What a classifier's recipe trains on: its rows, its labels and its validation set."""

import sys
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunedock.errors import UserError
from tunedock.recipe import Layout, Recipe
from tunedock_training.data.examples import Examples, LabelledRows, looks_like_an_id, read_examples
from tunedock_training.data.labels import find_positive_label, label_key, list_labels
from tunedock_training.data.split import deal_folds, hold_out

# With fewer rows than either, a held-out tenth would be missed in training and would be too small to score on.
_FEW_ROWS, _FEW_ROWS_A_LABEL = 500, 25
_ENOUGH_HELD_OUT = 120

Fold = tuple[LabelledRows, LabelledRows]
"""Rows to train on, and rows that are held out."""


@dataclass(frozen=True)
class Dataset:
    source: Examples
    """The train file, before any split."""
    folds: list[Fold]
    refits: bool
    """Whether the folds only give scores, and the model is then trained on all rows."""
    labels: list[str]
    positive_label: str | None
    layout: Layout
    """What the model remembers of how to read files: the columns and their meaning, and not how this one was saved."""

    @property
    def left_out(self) -> list[str]:
        return self.source.left_out

    @property
    def train(self) -> LabelledRows:
        """What the finished model learns from."""
        return self.source.rows if self.refits else self.folds[0][0]

    @property
    def validation(self) -> LabelledRows:
        """The held-out rows of each fold in turn."""
        if not self.refits:
            return self.folds[0][1]
        rows = self.source.rows
        return rows.take(np.concatenate([np.flatnonzero(np.isin(rows.keys, held.keys)) for _, held in self.folds]))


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
    if len(labels) > max(20, rows * 2 / 3) or (len(labels) == rows > 4 and not source.multi_label):
        raise looks_like_an_id(data.train, data, len(labels), rows)
    if lone := [label for label, count in counts.items() if count == 1]:
        print(f"{data.train}: labels on only one row, perhaps a slip or a total: {list_labels(lone)}", file=sys.stderr)
    remembered = data.model_dump(include={"text", "label", "label_names", "label_separator", "out_of_scope"})
    layout = Layout(**remembered, multi_label=source.multi_label)
    refits = data.validation is None and data.validation_fraction is None and is_scarce(source.rows)
    if refits:
        folds = cross_validation(source.rows, recipe.training.seed)
    elif data.validation is None:
        folds = [split(source.rows, data.validation_fraction, recipe.training.seed)]
    else:
        same_kind = data.model_copy(update={"multi_label": source.multi_label})
        folds = [(source.rows, read_examples(data.validation, same_kind, labels).rows)]
    if not source.multi_label and any(held and held.unlabelled.all() for _, held in folds):
        raise UserError("Every validation row is out of scope, so no label could be scored. Add rows that have one.")
    weights = recipe.training.class_weights
    if isinstance(weights, dict) and (unknown := set(map(label_key, weights)) - set(map(label_key, labels))):
        raise UserError(
            f"training.class_weights names {min(unknown)!r}, and the labels are {list_labels(labels)}. Correct it."
        )
    return Dataset(source, folds, refits, labels, _positive_label(recipe, labels, source.multi_label), layout)


def has_few_rows_a_label(rows: LabelledRows) -> bool:
    return bool(np.median(list(rows.label_counts().values())) <= _FEW_ROWS_A_LABEL)


def is_scarce(rows: LabelledRows) -> bool:
    return len(rows) < _FEW_ROWS or has_few_rows_a_label(rows)


def split(rows: LabelledRows, fraction: float | None, seed: int) -> Fold:
    """Holds out `fraction` of each label."""
    return _fold(rows, hold_out(rows.keys, strata_of(rows), fraction, seed))


def cross_validation(rows: LabelledRows, seed: int) -> list[Fold]:
    """Each fold costs a fit, so there are only as many as hold out enough rows between them."""
    # A fold that took rows from only some labels would be scored on just the labels that it had learnt least of.
    usual = round(np.median(list(rows.label_counts().values())))
    count = max(2, usual) if usual <= 5 else 5 if len(rows) >= 5 * _ENOUGH_HELD_OUT else 3
    dealt = deal_folds(rows.keys, strata_of(rows), count, seed)
    folds: list[Fold] = []
    for number in range(count):
        fold = _fold(rows, dealt == number)
        if fold[1] and sum(len(held) for _, held in folds) < _ENOUGH_HELD_OUT:
            folds.append(fold)
    return folds or [fold]


def strata_of(rows: LabelledRows) -> NDArray[np.int64]:
    """A row with several labels counts for its rarest."""
    counts = rows.label_counts()
    rarity = {label: rank for rank, label in enumerate(sorted(counts, key=counts.__getitem__))}
    strata = np.array([min((rarity.get(each, -1) for each in labels), default=-1) for labels in rows.combinations])
    return np.asarray(strata[rows.combination])


def _fold(rows: LabelledRows, held: NDArray[np.bool_]) -> Fold:
    """Every label stays in train."""
    for label in sorted(rows.label_counts().keys() - rows.take(~held).label_counts().keys()):
        held &= rows.keys != rows.keys[rows.has_label(label)].min()
    return rows.take(~held), rows.take(held)


def _positive_label(recipe: Recipe, labels: list[str], multi_label: bool) -> str | None:
    named = recipe.data.positive_label
    if multi_label:
        if named is not None:
            raise UserError("data.positive_label has no meaning when a text can have several labels. Remove it.")
        return None
    names = {label_key(label): name for label, name in (recipe.data.label_names or {}).items()}
    return find_positive_label(labels, named and names.get(label_key(named), named))

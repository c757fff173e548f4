"""A classifier's files: texts with their labels."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Recipe
from tunedock_training.data import repeats
from tunedock_training.data.examples import LabelledRows, read_examples
from tunedock_training.data.labels import list_labels
from tunedock_training.data.texts import Texts
from tunedock_training.tasks.classification import drafting
from tunedock_training.tasks.classification.dataset import load_dataset
from tunedock_training.tasks.classification.guessing import profile_columns
from tunedock_training.tasks.data import MakeRecipe, TaskData, shortened

_FEW_ROWS = 5
_SKEW = 10
# About a hundred tokens.
_LONG_TEXT_BYTES = 400


class ClassificationData(TaskData[LabelledRows]):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.dataset = dataset = load_dataset(recipe)
        self.source, self.train, self.validation = dataset.source.rows, dataset.train, dataset.validation
        self.folds, self.refits, self.labels = dataset.folds, dataset.refits, dataset.labels
        self.layout, self.left_out = dataset.layout, dataset.left_out
        self.columns = {"text": recipe.data.text, "label": recipe.data.label}

    @classmethod
    def draft(cls, path: Path, given: Mapping[str, Any], make_recipe: MakeRecipe) -> tuple[Self, list[str]]:
        positions = [isinstance(given[role], int) for role in ("text", "label") if role in given]
        profiles = profile_columns(path, Layout().with_overrides(given), numbered=any(positions) if positions else None)
        data = cls(make_recipe(drafting.choose_columns(path, profiles, given) | dict(given)))
        return data, drafting.recipe_lines(data.recipe, data.dataset, profiles)

    def suggest_base_model(self, *, english: bool) -> tuple[str, str]:
        return drafting.choose_base_model(self.source, english=english)

    @cached_property
    def has_long_texts(self) -> bool:
        return sum(len(text.encode()) for text in self.source.texts) > _LONG_TEXT_BYTES * len(self.source)

    def summary(self) -> dict[str, Any]:
        file, rows = self.dataset.source, self.source
        unlabelled = int(rows.unlabelled.sum())
        return {
            "columns": self.columns | {"all": file.columns},
            "first_row": {"text": shortened(rows[0].text), "labels": list(rows[0].labels)},
            "multi_label": file.multi_label,
            "labels": rows.label_counts(),
            "rows_with_no_label": unlabelled if file.multi_label else None,
            "rows_out_of_scope": unlabelled if self.layout.out_of_scope and not file.multi_label else None,
            "positive_label": self.dataset.positive_label,
            "skipped_lines": file.skipped_lines,
            "duplicates": repeats.duplicates(rows),
            "conflicting_labels": repeats.conflicts(rows),
        }

    def advice(self, summary: Mapping[str, Any]) -> list[str]:
        counts, advice = summary["labels"], []
        if few := [label for label, count in counts.items() if count < _FEW_ROWS]:
            advice.append(
                f"Under {_FEW_ROWS} rows give a label little to learn from, and too few to score it on: "
                f"{list_labels(few)}."
            )
        skew = max(counts.values()) / min(counts.values())
        if skew >= _SKEW and not summary["multi_label"] and self.recipe.training.class_weights is None:
            advice.append(
                f"The commonest label has {skew:.0f} times the rows of the rarest. "
                "If rare labels matter as much, set training.class_weights: balanced."
            )
        if summary["conflicting_labels"]["rows"]:
            advice.append("Some texts have different labels on different lines. Decide on one.")
        return advice

    def measured_texts(self) -> Sequence[Texts]:
        return [self.source.texts]

    def records(self, rows: LabelledRows) -> Iterator[dict[str, Any]]:
        outside = (self.layout.out_of_scope or [""])[0]
        for text, labels in rows:
            yield {"text": text, "label": labels if self.layout.multi_label else labels[0] if labels else outside}

    @classmethod
    def read_records(cls, manifest: Manifest, path: Path) -> LabelledRows:
        layout = Layout(multi_label=manifest.thresholds is not None, out_of_scope=manifest.layout.out_of_scope)
        return read_examples(path, layout, manifest.labels).rows

    @classmethod
    def read(cls, manifest: Manifest, path: Path, overrides: Mapping[str, Any]) -> LabelledRows:
        examples = read_examples(path, manifest.layout.with_overrides(overrides), manifest.labels)
        several = examples.multi_label and any(len(labels) != 1 for labels in examples.rows.combinations)
        if several and manifest.thresholds is None:
            raise UserError(
                "The file has rows with several labels or none, and the model gives exactly one. Correct them."
            )
        return examples.rows

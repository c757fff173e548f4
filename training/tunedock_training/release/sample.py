"""The rows and texts on which the gate runs a trained model of any task."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.runs import Run
from tunedock_serving.predictors.base import Predictor, Values
from tunedock_training.data.columns import MissingColumnError
from tunedock_training.data.tables import joined_cells, read_rows
from tunedock_training.evidence.report import Scores
from tunedock_training.tasks.base import run_texts
from tunedock_training.tasks.registry import data_class, training_class


@dataclass(frozen=True)
class Sample:
    """None of it was trained on."""

    rows: Any = ()
    """Rows with their right answers."""
    unlabelled: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.rows) + len(self.unlabelled)

    @property
    def texts(self) -> Sequence[str]:
        labelled: Sequence[str] = self.rows.texts if self.rows else []
        return [*labelled, *self.unlabelled] if self.unlabelled else labelled

    def run(self, predictor: Predictor) -> tuple[Scores, Values]:
        """The scores on the rows, and the outputs for `texts`."""
        task = training_class(predictor.manifest.task)
        scores, outputs = task.gate_score(predictor, self.rows) if self.rows else ({}, None)
        if outputs is None:
            return scores, run_texts(predictor, self.texts)
        return scores, np.concatenate([outputs, run_texts(predictor, self.unlabelled)]) if self.unlabelled else outputs


def read_sample(manifest: Manifest, path: Path, overrides: Mapping[str, Any]) -> Sample:
    """Where the task allows, the file needs no labels unless their column is named."""
    try:
        return Sample(data_class(manifest.task).read(manifest, path, overrides))
    except MissingColumnError:
        if not training_class(manifest.task).gate_takes_bare_texts or "label" in overrides:
            raise
    rows = read_rows(path, manifest.layout.with_overrides(overrides), ["text"])
    texts = [text for row in rows if (text := joined_cells(path, row.line, row.values))]
    print(f"{path} has no column {manifest.layout.label!r}, so it gives the gate texts and no scores.", file=sys.stderr)
    return Sample(unlabelled=texts)


def held_out_sample(run: Run, manifest: Manifest) -> Sample:
    data = data_class(manifest.task)
    rows = () if run.record().trained_on_validation else data.read_records(manifest, run.validation_file)
    if run.unseen_file.exists():
        return Sample(rows, [json.loads(line)["text"] for line in run.unseen_file.read_bytes().splitlines()])
    if not rows:
        raise UserError(f"{run.folder} was trained on its validation rows too. Pass other rows with --data FILE.")
    return Sample(rows)

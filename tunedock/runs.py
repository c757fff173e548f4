"""The run folder. It is finished when it has `run.json`, which is written last."""

import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.manifest import Manifest
from tunedock.schema import Digest, Schema, Stored

RUNS = Path("runs")


class Trial(Schema):
    number: int
    settings: dict[str, float]
    outcome: Literal["complete", "pruned", "diverged"]
    steps: int
    scores: dict[str, float]
    """At its best checkpoint, in the precision of training."""


class RunRecord(Stored):
    manifest: Manifest
    base_source: str
    """The hub id or the folder that an adapter needs beside it."""
    recipe: dict[str, Any]
    data_digests: dict[str, Digest]
    versions: dict[str, str]
    best_step: int
    scores: dict[str, float]
    """On the validation rows, in float32."""
    history: list[dict[str, float | None]]
    baseline: dict[str, float] = {}
    """On the same rows: for a classifier, of always giving the commonest answer, and otherwise of the base model."""
    frozen_baseline: dict[str, float] = {}
    """On the same rows, of logistic regression on the base model's standardised vectors."""
    rows: dict[str, int] = {}
    """How many rows were trained on, and validated on."""
    warnings: list[str] = []
    test_scores: dict[str, float] = {}
    trials: list[Trial] = []
    """Those of a search, best first."""
    trained_on_validation: bool = False
    """Then `scores` come from earlier fits, which had not seen those rows."""


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def record_file(self) -> Path:
        return self.folder / "run.json"

    @property
    def validation_file(self) -> Path:
        return self.folder / "validation.jsonl"

    @property
    def unseen_file(self) -> Path:
        return self.folder / "unseen.jsonl"

    @property
    def report_file(self) -> Path:
        return self.folder / "report.html"

    @property
    def fingerprint_file(self) -> Path:
        return self.folder / "fingerprint"

    @property
    def lock_file(self) -> Path:
        return self.folder / ".lock"

    def started(self) -> bool:
        return self.fingerprint_file.is_file()

    def finished(self) -> bool:
        return self.record_file.is_file()

    def record(self) -> RunRecord:
        if not self.finished():
            raise UserError(f"The run {self.folder} did not finish. Run the same command again to resume it.")
        return RunRecord.read(self.record_file)


def save_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def used_folders(name: str) -> list[Path]:
    """Where earlier runs of this name may be."""
    return sorted(RUNS.glob(f"{name}*"))


def numbered_folders(name: str) -> Iterator[Path]:
    """runs/NAME, runs/NAME-2 and so on."""
    return (RUNS / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))

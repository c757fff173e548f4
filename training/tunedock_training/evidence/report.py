"""The report of a run: one HTML file with no script and no outside resource."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import yaml

from tunedock.files import replacing
from tunedock.runs import RunRecord
from tunedock.tasks import get_task
from tunedock_training.evidence.charts import Chart, line_chart

_CURVE_POINTS = 200

Scores = dict[str, float]


class Findings(NamedTuple):
    """What a task found on the held-out rows."""

    scores: Scores
    section: Path | None = None
    """The template of its part of the report."""
    details: Mapping[str, Any] = {}
    """That template's variables."""
    warnings: Sequence[str] = ()
    titles: Mapping[str, str] = {}
    """For scores that its `TaskSpec` does not title, or titles otherwise."""
    baseline_title: str = "base model"


def write_report(path: Path, record: RunRecord, findings: Findings, *, refits: bool) -> None:
    titles = {name: score.title for name, score in get_task(record.manifest.task).scores.items()} | dict(
        findings.titles
    )
    section = findings.section
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, *([section.parent] if section else [])]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        record=record,
        manifest=record.manifest,
        refits=refits,
        section=section and section.name,
        baseline_title=findings.baseline_title,
        curves=_learning_curves(record, titles),
        titles=titles,
        recipe=yaml.safe_dump(record.recipe, sort_keys=False, allow_unicode=True),
        **findings.details,
    )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def _learning_curves(record: RunRecord, titles: Mapping[str, str]) -> list[Chart]:
    def series(key: str) -> list[tuple[float, float]]:
        points = [(entry["step"] or 0, value) for entry in record.history if (value := entry.get(key)) is not None]
        parts = np.array_split(np.array(points), min(len(points), _CURVE_POINTS)) if points else []
        return [tuple(part.mean(axis=0).tolist()) for part in parts]

    scores = {titles[name]: series(f"eval_{name}") for name in list(record.scores)[:2]}
    return [
        line_chart("Loss", "step", {"train": series("loss"), "validation": series("eval_loss")}),
        line_chart("Validation scores", "step", scores),
    ]

"""The report of a run: one HTML file with no script and no outside resource."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import yaml

from tunedock.files import replacing
from tunedock.runs import RunRecord
from tunedock_training.evidence.charts import Chart, line_chart

_CURVE_POINTS = 200
_TITLES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "macro_recall": "Macro recall",
    "micro_f1": "Micro F1",
    "share_answered": "Share answered",
    "answered_accuracy": "Accuracy of those answered",
    "out_of_scope_recall": "Out of scope, caught",
    "in_scope_accuracy": "In scope, answered rightly",
    "out_of_scope_auroc": "Out of scope, AUROC",
    "spearman": "Spearman",
    "pearson": "Pearson",
    "mrr": "Mean reciprocal rank",
    "recall_at_1": "Pair ranked first",
    "perplexity": "Perplexity",
}


def write_report(path: Path, record: RunRecord, details: dict[str, Any]) -> None:
    """`details` are for the template that is named after the task."""
    multi_label = record.manifest.thresholds is not None
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        record=record,
        manifest=record.manifest,
        multi_label=multi_label,
        curves=_learning_curves(record),
        titles=_TITLES | ({"accuracy": "All labels right"} if multi_label else {}),
        recipe=yaml.safe_dump(record.recipe, sort_keys=False, allow_unicode=True),
        **details,
    )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def _learning_curves(record: RunRecord) -> list[Chart]:
    def series(key: str) -> list[tuple[float, float]]:
        points = [(entry["step"] or 0, value) for entry in record.history if (value := entry.get(key)) is not None]
        parts = np.array_split(np.array(points), min(len(points), _CURVE_POINTS)) if points else []
        return [tuple(part.mean(axis=0).tolist()) for part in parts]

    scores = {_TITLES[name]: series(f"eval_{name}") for name in list(record.scores)[:2]}
    return [
        line_chart("Loss", "step", {"train": series("loss"), "validation": series("eval_loss")}),
        line_chart("Validation scores", "step", scores),
    ]

"""`tunedock init`: a commented recipe, from a look at the data."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.recipe import HUB_PREFIX, Recipe
from tunedock_training.data.survey import left_out_advice
from tunedock_training.data.yaml_values import inline_yaml
from tunedock_training.tasks.data import TaskData
from tunedock_training.tasks.registry import data_class

_ENGLISH_WORDS = {"the", "and", "to", "of", "is", "it", "you", "my", "for", "this", "that", "with", "not"}


def draft_recipe(path: Path, given: Mapping[str, Any], out: Path, task: str) -> dict[str, Any]:
    """Writes `out` only if the data can be trained on as it says. Returns what was chosen."""
    if out.exists():
        raise UserError(f"{out} already exists. Pass another --out, or delete it.")
    name = re.sub(r"[^a-z0-9]+", "-", re.split(r"[.:]", path.name.removeprefix(HUB_PREFIX))[0].lower())
    values = {"name": name.lstrip("-0123456789")[:40].rstrip("-") or "model", "task": task, "base_model": "unused"}

    def recipe_with(keys: Mapping[str, Any]) -> Recipe:
        return Recipe.parse(values | {"data": {"train": path, **keys}}, "The command line")

    data, rest = data_class(task).draft(path, given, recipe_with)
    if data.left_out:
        print(left_out_advice(data.left_out), file=sys.stderr)
        rest.insert(0, f"  # Columns of text that are not used: {inline_yaml(data.left_out)}")
    with replacing(out) as partial:
        partial.write_text("\n".join([*_first_lines(data, out), *rest]) + "\n", encoding="utf-8")
    return {"recipe": str(out), **data.columns, "rows": len(data.source), "unused_text_columns": data.left_out}


def _first_lines(data: TaskData[Any], out: Path) -> list[str]:
    recipe, rows = data.recipe, data.source
    model, reason = data.suggest_base_model(english=_is_english(rows.texts[:: max(1, len(rows) // 1000)]))
    held_out = "scores come from cross-validation" if data.refits else "a tenth of the rows is held out"
    train = str(recipe.data.train)
    if not train.startswith(HUB_PREFIX):
        train = os.path.relpath(recipe.data.train.resolve(), out.resolve().parent)
    return [
        "# `tunedock check` shows what this recipe would train on, and `tunedock train` trains it.",
        f"name: {recipe.name}  # Names the run, the archive and the model's URL.",
        f"task: {recipe.task}",
        f"base_model: {model}  # {reason}",
        "data:",
        f"  train: {inline_yaml(train)}  # {len(rows)} rows",
        f"  # validation: validation.csv  # Without it, {held_out}.",
    ]


def _is_english(texts: Sequence[str]) -> bool:
    words = [word for text in texts for word in re.findall(r"\w+", text[:500].lower())]
    return sum(word in _ENGLISH_WORDS for word in words) > 0.05 * len(words)

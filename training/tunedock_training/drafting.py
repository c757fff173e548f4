"""`tunedock init`: a commented recipe, from a look at the data."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.recipe import HUB_PREFIX, Layout, Recipe
from tunedock.tasks import TaskName
from tunedock_training.data.columns import as_list, name_key
from tunedock_training.data.dataset import Dataset, is_scarce, load_dataset
from tunedock_training.data.examples import LabelledRows
from tunedock_training.data.guessing import Profile, guess_label, guess_text, profile_columns
from tunedock_training.data.roles import LIKE_PAIRS, columns_of
from tunedock_training.data.survey import left_out_advice
from tunedock_training.data.text_rows import TextRows, load_text_dataset
from tunedock_training.schedule import MANY_LABELS

_ENGLISH_WORDS = {"the", "and", "to", "of", "is", "it", "you", "my", "for", "this", "that", "with", "not"}
_NOT_ENGLISH = "For many languages, since the texts do not look like English."
_SENTENCE_MODELS = {
    True: (
        "sentence-transformers/all-mpnet-base-v2",
        "A sentence model for English, which does best {case}. all-MiniLM-L6-v2 is six times as quick.",
    ),
    False: (
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "A sentence model, which does best {case}. " + _NOT_ENGLISH,
    ),
}
_MODELS = {
    "classification": {
        True: ("FacebookAI/roberta-base", "For English, with many rows a label. all-MiniLM-L6-v2 is quicker on a CPU."),
        False: ("FacebookAI/xlm-roberta-base", f"For many rows a label. {_NOT_ENGLISH}"),
    },
    "embedding": {
        True: ("sentence-transformers/all-MiniLM-L6-v2", "For English."),
        False: ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", _NOT_ENGLISH),
    },
    "generation": {
        True: ("HuggingFaceTB/SmolLM2-135M-Instruct", "Small enough for a CPU. A larger model writes far better."),
        False: ("Qwen/Qwen2.5-0.5B-Instruct", _NOT_ENGLISH),
    },
}


def draft_recipe(path: Path, given: Mapping[str, Any], out: Path, task: TaskName) -> dict[str, Any]:
    """Writes `out` only if the data can be trained on as it says. Returns what was chosen."""
    if out.exists():
        raise UserError(f"{out} already exists. Pass another --out, or delete it.")
    name = re.sub(r"[^a-z0-9]+", "-", re.split(r"[.:]", path.name.removeprefix(HUB_PREFIX))[0].lower())
    values = {"name": name.lstrip("-0123456789")[:40].rstrip("-") or "model", "task": task}

    def recipe_with(data: Mapping[str, Any]) -> Recipe:
        return Recipe.parse(values | {"base_model": "unused", "data": {"train": path, **data}}, "The command line")

    if task == "classification":
        positions = [isinstance(given[role], int) for role in ("text", "label") if role in given]
        profiles = profile_columns(path, Layout().with_overrides(given), numbered=any(positions) if positions else None)
        recipe = recipe_with(_choose_columns(path, profiles, given) | dict(given))
        dataset = load_dataset(recipe)
        rows: LabelledRows | TextRows = dataset.source.rows
        left_out = dataset.left_out
        columns, rest = {"text": recipe.data.text, "label": recipe.data.label}, _label_lines(recipe, dataset, profiles)
    else:
        recipe = recipe_with(given)
        rows, _, _, layout, left_out = load_text_dataset(recipe)
        columns = columns_of(layout, task)
        rest = [f"  {key}: {_yaml(value)}" for key, value in (columns | dict(given)).items()]
    if left_out:
        print(left_out_advice(left_out), file=sys.stderr)
        rest.insert(0, f"  # Columns of text that are not used: {_yaml(left_out)}")
    with replacing(out) as partial:
        partial.write_text("\n".join([*_first_lines(recipe, rows, out), *rest]) + "\n", encoding="utf-8")
    return {"recipe": str(out), **columns, "rows": len(rows), "unused_text_columns": left_out}


def _choose_columns(path: Path, profiles: list[Profile], given: Mapping[str, Any]) -> dict[str, Any]:
    best = guess_text([each for each in profiles if each.name != given.get("label")])
    names = {name_key(str(each.name)): each.name for each in profiles}
    # The label of such a pair is about both of its texts.
    pair = next(([names[name] for name in pair] for pair in LIKE_PAIRS if set(pair) <= names.keys()), None)
    text = given.get("text", pair or (best and best.name))
    labels = [each.name for each in guess_label([each for each in profiles if each.name not in as_list(text)])]
    if text is None or not (labels or "label" in given):
        raise UserError(
            f"Cannot tell which columns of {path} hold the texts and the labels; it has "
            f"{_yaml([each.name for each in profiles][:20])}. Name them with --text and --label."
        )
    return {"text": text, "label": labels[0] if len(labels) == 1 else labels}


def _first_lines(recipe: Recipe, rows: LabelledRows | TextRows, out: Path) -> list[str]:
    data = recipe.data
    model, reason = _choose_base(recipe.task, rows)
    scarce = isinstance(rows, LabelledRows) and is_scarce(rows)
    held_out = "scores come from cross-validation" if scarce else "a tenth of the rows is held out"
    train = str(data.train)
    if not train.startswith(HUB_PREFIX):
        train = os.path.relpath(data.train.resolve(), out.resolve().parent)
    return [
        "# `tunedock check` shows what this recipe would train on, and `tunedock train` trains it.",
        f"name: {recipe.name}  # Names the run, the archive and the model's URL.",
        f"task: {recipe.task}",
        f"base_model: {model}  # {reason}",
        "data:",
        f"  train: {_yaml(train)}  # {len(rows)} rows",
        f"  # validation: validation.csv  # Without it, {held_out}.",
    ]


def _choose_base(task: TaskName, rows: LabelledRows | TextRows) -> tuple[str, str]:
    """The model, and why."""
    english = _is_english(rows.texts[:: max(1, len(rows) // 1000)])
    if isinstance(rows, LabelledRows):
        labels, (model, reason) = len(rows.label_counts()), _SENTENCE_MODELS[english]
        if is_scarce(rows):
            return model, reason.format(case=f"with few rows ({len(rows)} for {labels} labels)")
        if labels > MANY_LABELS:
            return model, reason.format(case=f"with as many labels as {labels}")
    return _MODELS[task][english]


def _label_lines(recipe: Recipe, dataset: Dataset, profiles: list[Profile]) -> list[str]:
    data, rows = recipe.data, dataset.source.rows
    counts = rows.label_counts()
    lines = [
        f"  text: {_yaml(data.text)}  # Such as {_yaml(rows[0].text[:60])}",
        f"  label: {_yaml(data.label)}  # {len(counts)} labels: {_yaml(dict(list(counts.items())[:8]))}",
    ]
    if isinstance(data.text, int):
        lines.append("  # The file has no header, so its columns are numbered from 0.")
    used = [*as_list(data.text), *as_list(data.label)]
    if others := [each.name for each in profiles if each.name not in used and each.could_be_labels()]:
        lines.append(f"  # Other columns that could be the label: {_yaml(others[:8])}")
    settings = data.model_dump(include=Layout.model_fields.keys() - {"text", "label"}, exclude_none=True)
    lines += [f"  {key}: {_yaml(value)}" for key, value in settings.items()]
    if dataset.source.multi_label and data.multi_label is None:
        lines.append("  multi_label: true  # A text can have several labels, or none.")
    if data.label_names is None and all(label.lstrip("-").isdecimal() for label in counts):
        lines.append(f"  # label_names: {_yaml({label: f'name of {label}' for label in counts})}")
    if len(counts) == 2 and dataset.positive_label is None and not dataset.source.multi_label:
        rarer = _yaml(min(counts, key=counts.__getitem__))
        lines.append(f"  # positive_label: {rarer}  # List requests then get this label's probability.")
    lines += [
        "training:",
        "  method: lora  # Or `head`, which is quicker and weaker, or `full`.",
        "  # epochs: 3",
    ]
    if (skew := max(counts.values()) / min(counts.values())) >= 5:
        lines.append(f"  # class_weights: balanced  # One label is {skew:.0f} times as common as another.")
    return [
        *lines,
        "# abstain: {accuracy: 0.95}  # Marks the least confident answers, so that the others reach this.",
        "# minimum_score: 0.8  # `tunedock package` refuses a model with a lower macro F1.",
    ]


def _is_english(texts: Sequence[str]) -> bool:
    words = [word for text in texts for word in re.findall(r"\w+", text[:500].lower())]
    return sum(word in _ENGLISH_WORDS for word in words) > 0.05 * len(words)


class _OneLineDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def _yaml(value: object) -> str:
    """A value on one line, so that no text can leave its key or its comment."""
    options: dict[str, Any] = {"default_flow_style": True, "allow_unicode": True, "sort_keys": False, "width": 10**9}
    return str(yaml.dump([value], Dumper=_OneLineDumper, **options)).strip()[1:-1]

"""What `init` writes for a classifier."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock.recipe import Layout, Recipe
from tunedock.tasks.classification import MANY_LABELS
from tunedock_training.data.columns import as_list, name_key
from tunedock_training.data.examples import LabelledRows
from tunedock_training.data.roles import LIKE_PAIRS
from tunedock_training.data.yaml_values import inline_yaml
from tunedock_training.tasks.classification.dataset import Dataset, is_scarce
from tunedock_training.tasks.classification.guessing import Profile, guess_label, guess_text
from tunedock_training.tasks.data import NOT_ENGLISH


def choose_columns(path: Path, profiles: list[Profile], given: Mapping[str, Any]) -> dict[str, Any]:
    best = guess_text([each for each in profiles if each.name != given.get("label")])
    names = {name_key(str(each.name)): each.name for each in profiles}
    # The label of such a pair is about both of its texts.
    pair = next(([names[name] for name in pair] for pair in LIKE_PAIRS if set(pair) <= names.keys()), None)
    text = given.get("text", pair or (best and best.name))
    labels = [each.name for each in guess_label([each for each in profiles if each.name not in as_list(text)])]
    if text is None or not (labels or "label" in given):
        raise UserError(
            f"Cannot tell which columns of {path} hold the texts and the labels; it has "
            f"{inline_yaml([each.name for each in profiles][:20])}. Name them with --text and --label."
        )
    return {"text": text, "label": labels[0] if len(labels) == 1 else labels}


def choose_base_model(rows: LabelledRows, *, english: bool) -> tuple[str, str]:
    """The model, and why."""
    labels = len(rows.label_counts())
    if is_scarce(rows):
        case = f"with few rows ({len(rows)} for {labels} labels)"
    elif labels > MANY_LABELS:
        case = f"with as many labels as {labels}"
    elif english:
        return "FacebookAI/roberta-base", "For English, with many rows a label. all-MiniLM-L6-v2 is quicker on a CPU."
    else:
        return "FacebookAI/xlm-roberta-base", f"For many rows a label. {NOT_ENGLISH}"
    if english:
        reason = f"A sentence model for English, which does best {case}. all-MiniLM-L6-v2 is four times as quick."
        return "sentence-transformers/all-mpnet-base-v2", reason
    reason = f"A sentence model, which does best {case}. {NOT_ENGLISH}"
    return "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", reason


def recipe_lines(recipe: Recipe, dataset: Dataset, profiles: list[Profile]) -> list[str]:
    data, rows = recipe.data, dataset.source.rows
    counts = rows.label_counts()
    lines = [
        f"  text: {inline_yaml(data.text)}  # Such as {inline_yaml(rows[0].text[:60])}",
        f"  label: {inline_yaml(data.label)}  # {len(counts)} labels: {inline_yaml(dict(list(counts.items())[:8]))}",
    ]
    if isinstance(data.text, int):
        lines.append("  # The file has no header, so its columns are numbered from 0.")
    used = [*as_list(data.text), *as_list(data.label)]
    if others := [each.name for each in profiles if each.name not in used and each.could_be_labels()]:
        lines.append(f"  # Other columns that could be the label: {inline_yaml(others[:8])}")
    settings = data.model_dump(include=Layout.model_fields.keys() - {"text", "label"}, exclude_none=True)
    lines += [f"  {key}: {inline_yaml(value)}" for key, value in settings.items()]
    if dataset.source.multi_label and data.multi_label is None:
        lines.append("  multi_label: true  # A text can have several labels, or none.")
    if data.label_names is None and all(label.lstrip("-").isdecimal() for label in counts):
        lines.append(f"  # label_names: {inline_yaml({label: f'name of {label}' for label in counts})}")
    if len(counts) == 2 and dataset.positive_label is None and not dataset.source.multi_label:
        rarer = inline_yaml(min(counts, key=counts.__getitem__))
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

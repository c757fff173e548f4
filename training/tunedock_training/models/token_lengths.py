"""How long texts are for a model, found from its tokenizer file alone so that `check` stays quick."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tunedock.recipe import Recipe
from tunedock.tasks import get_task
from tunedock_training.data.texts import Texts

_SAMPLE_ROWS = 5000
_SETTINGS = {"tokenizer_config.json": "model_max_length", "config.json": "max_position_embeddings"}


def token_lengths(recipe: Recipe, columns: Sequence[Texts], limits: Mapping[str, str]) -> dict[str, Any] | None:
    """Of each row's columns together. None if the tokenizer cannot be had. A large file is sampled.

    `limits` are more of the model's files, each with its key that limits the length.
    """
    try:
        tokenizer = Tokenizer.from_file(str(_model_file(recipe, "tokenizer.json")))
    except Exception:  # The hub's errors share no base class, and tokenizers raises a bare Exception.
        return None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    chosen = np.random.default_rng(0).permutation(len(columns[0]))[:_SAMPLE_ROWS]
    sample = ["\n".join(row) for row in zip(*(column.take(chosen) for column in columns), strict=True)]
    batches = (tokenizer.encode_batch_fast(sample[start : start + 500]) for start in range(0, len(sample), 500))
    lengths = np.array([len(encoding) for batch in batches for encoding in batch])
    usual, files = get_task(recipe.task).max_length, _SETTINGS | dict(limits)
    limit = recipe.training.max_length or min(usual, *(_window(recipe, *each) or usual for each in files.items()))
    return {
        "rows_measured": len(lengths),
        "median": int(np.median(lengths)),
        "p95": int(np.percentile(lengths, 95)),
        "longest": int(lengths.max()),
        "max_length": limit,
        "share_of_rows_cut": float(np.mean(lengths > limit)),
        "share_of_tokens_cut": float(np.maximum(lengths - limit, 0).sum() / max(int(lengths.sum()), 1)),
    }


def _window(recipe: Recipe, name: str, key: str) -> int | None:
    try:
        settings = json.loads(_model_file(recipe, name).read_bytes())
        return int(settings.get(key) or settings["n_positions"])
    except Exception:  # As above; and either file may be absent or leave the key out.
        return None


def _model_file(recipe: Recipe, name: str) -> Path:
    if Path(recipe.base_model).is_dir():
        return Path(recipe.base_model, name)
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    found = hub.try_to_load_from_cache(recipe.base_model, name, revision=recipe.revision)
    if found is None:
        # A download retries for half a minute when there is no network, so one short request goes first.
        hub.get_hf_file_metadata(hub.hf_hub_url(recipe.base_model, name, revision=recipe.revision), timeout=3)
        with disable_progress_bars():
            found = hub.hf_hub_download(recipe.base_model, name, revision=recipe.revision)
    return Path(str(found))

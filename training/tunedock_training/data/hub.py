"""Hugging Face data sets, which become Parquet files so that all else treats them as files."""

import functools
import hashlib
from pathlib import Path

import datasets

from tunedock.errors import UserError
from tunedock.recipe import HUB_PREFIX
from tunedock_training.data.cache import cached


@functools.cache
def fetch_split(reference: str) -> Path:
    """`reference` is hf:NAME:SPLIT or hf:NAME:SUBSET:SPLIT. NAME is a hub id, with @REVISION if wanted, or a folder."""
    name, *parts = reference.removeprefix(HUB_PREFIX).split(":")
    if len(parts) not in (1, 2) or not all([name, *parts]):
        raise UserError(
            f"{reference} does not name a split of a data set. Write {HUB_PREFIX}NAME:SPLIT or "
            f"{HUB_PREFIX}NAME:SUBSET:SPLIT, such as {HUB_PREFIX}cardiffnlp/tweet_eval:emotion:train."
        )
    name, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
    datasets.disable_progress_bars()
    try:
        rows = datasets.load_dataset(name, *parts[:-1], split=parts[-1], revision=revision or None)
    except (OSError, ValueError, RuntimeError, AssertionError, datasets.exceptions.DatasetsError) as error:
        raise UserError(
            f"Cannot load {reference}: {' '.join(str(error.__cause__ or error).split())[:400]} "
            "Check the name, the subset, the split and the network; a private or gated data set needs HF_TOKEN."
        ) from None
    # The library names its own cache files by revision and content.
    key = hashlib.sha256(repr([reference, rows.cache_files]).encode()).hexdigest()
    return cached(f"{key}.parquet", rows.to_parquet)

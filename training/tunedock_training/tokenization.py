"""Preparing a tokenizer and a model for each other, and turning texts into padded batches."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.trainer_pt_utils import get_length_grouped_indices

from tunedock.errors import UserError
from tunedock_training.cache import cached
from tunedock_training.schedule import DEFAULT_MAX_LENGTH

# Fewer are tokenized faster than the tokenizer is hashed.
_CACHED_FROM_ROWS = 5000
_END = -1


def agree_on_padding(model: Any, tokenizer: Any) -> None:
    """Pads on the right, where it shifts no position. Decoders find their last real token by the config's pad id."""
    if tokenizer.pad_token is None:
        if tokenizer.eos_token is None:
            raise UserError("The model's tokenizer has no padding token and no end-of-text token. Add either to it.")
        tokenizer.pad_token = tokenizer.eos_token
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"
    model.config.pad_token_id = tokenizer.pad_token_id


def choose_max_length(model: Any, tokenizer: Any, asked: int | None) -> int:
    window = int(tokenizer.model_max_length)
    if (positions := getattr(model.config, "max_position_embeddings", 0)) > 0:
        table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
        # RoBERTa and its kin count positions from one past the padding id.
        padding = getattr(table, "padding_idx", None)
        window = min(window, positions - (0 if padding is None else padding + 1))
    if asked is not None and asked > window:
        raise UserError(f"training.max_length is {asked}, and the model reads at most {window} tokens. Lower it.")
    return min(window, DEFAULT_MAX_LENGTH) if asked is None else asked


class TokenizedRows(torch.utils.data.Dataset[dict[str, Any]]):
    """Token ids end to end, each row's followed by an end mark. Those of a large file are mapped from the cache."""

    def __init__(self, tokenizer: Any, texts: Sequence[str], target: Callable[[int], Any], max_length: int) -> None:
        self._target = target
        chunks = _tokenize(tokenizer, texts, max_length)

        def write(path: Path) -> None:
            with path.open("wb") as file:
                file.writelines(chunk.tobytes() for chunk in chunks)

        if len(texts) < _CACHED_FROM_ROWS:
            self._ids = np.concatenate(list(chunks))
        else:
            self._ids = np.memmap(cached(f"{_content_key(tokenizer, texts, max_length)}.ids", write), "<i4", "r")
        blocks = range(0, len(self._ids), 2**22)
        self._ends = np.concatenate([at + np.flatnonzero(self._ids[at : at + 2**22] == _END) for at in blocks])
        self.lengths: NDArray[np.intp] = np.diff(self._ends, prepend=-1) - 1

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, index: int) -> dict[str, Any]:
        end = self._ends[index]
        return {"input_ids": self._ids[end - self.lengths[index] : end].tolist(), "labels": self._target(index)}


def _tokenize(tokenizer: Any, texts: Sequence[str], max_length: int) -> Iterator[NDArray[np.int32]]:
    """The tokenizer's own output is many times larger than the ids, so only a slice of it is alive at once."""
    for start in range(0, len(texts), 1000):
        batch = texts[start : start + 1000]
        encoded = tokenizer(batch, truncation=True, max_length=max_length, return_attention_mask=False)
        yield np.fromiter(chain.from_iterable([*ids, _END] for ids in encoded["input_ids"]), "<i4")


def _content_key(tokenizer: Any, texts: Sequence[str], max_length: int) -> str:
    # Truncation and padding are whatever the last call left behind.
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
    settings = [rules, max_length, tokenizer.truncation_side, tokenizer.split_special_tokens]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for text in texts:
        digest.update(text.encode() + b"\xff")
    return digest.hexdigest()


class LengthSampler(torch.utils.data.Sampler[int]):
    """Shuffles rows into batches of like length, which need little padding.

    The order depends only on the seed and the epoch, so a resumed run sees just the rows that were left.
    """

    def __init__(self, rows: TokenizedRows, batch_size: int, seed: int) -> None:
        self._lengths = rows.lengths.tolist()
        self._batch_size = batch_size
        self._seed = seed
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self._seed * 100_003 + self._epoch)
        order = get_length_grouped_indices(self._lengths, self._batch_size, generator=generator)
        # Batches come out from long to short. The longest stays first, so that too little memory shows at once,
        # and a short batch stays last, where it splits no other.
        whole = len(order) // self._batch_size
        middle = (torch.randperm(max(whole - 1, 0), generator=generator) + 1).tolist()
        for batch in [0, *middle, whole] if whole else [0]:
            yield from order[batch * self._batch_size : (batch + 1) * self._batch_size]

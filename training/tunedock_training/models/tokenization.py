"""Preparing a tokenizer and a model for each other, and turning texts into padded batches."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tunedock.errors import UserError
from tunedock.tasks import TaskSpec
from tunedock_training.data.cache import cached

# Fewer are tokenized faster than the tokenizer is hashed.
_CACHED_FROM_ROWS = 5000

Prepare = Callable[[Sequence[str]], list[str]]
"""What is done to texts before they are tokenized."""


def agree_on_padding(model: Any, tokenizer: Any) -> None:
    """Pads on the right, where it shifts no position. Decoders find their last real token by the config's pad id."""
    if tokenizer.pad_token is None:
        if tokenizer.eos_token is None:
            raise UserError("The model's tokenizer has no padding token and no end-of-text token. Add either to it.")
        tokenizer.pad_token = tokenizer.eos_token
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"
    rows = len(model.get_input_embeddings().weight)
    _refuse_tokens_past(rows, tokenizer)
    if getattr(model.config, "pad_token_id", None) not in range(rows):
        # A token that ends every text cannot also mark where the text has ended.
        ending = tokenizer("a")["input_ids"][-1:]
        choices = [tokenizer.pad_token_id, *tokenizer.all_special_ids, rows - 1, 0]
        model.config.pad_token_id = next(each for each in choices if each not in ending and each < rows)


def _refuse_tokens_past(rows: int, tokenizer: Any) -> None:
    """A spare special token, such as one for images, does no harm until a text spells it out."""
    added, in_use = tokenizer.added_tokens_decoder, {tokenizer.pad_token_id, tokenizer.eos_token_id}
    for number in range(rows, len(tokenizer)):
        token = tokenizer.convert_ids_to_tokens(number)
        if (
            number not in added
            or not added[number].special
            or number in in_use
            or token in str(tokenizer.chat_template)
        ):
            raise no_embedding(token, rows)


def no_embedding(token: str, rows: int) -> UserError:
    return UserError(
        f"The tokenizer has the token {token!r}, and the model has embeddings only for the first {rows}. Call "
        "resize_token_embeddings(len(tokenizer)) on the model and save it again, or restore its own tokenizer."
    )


def choose_max_length(model: Any, tokenizer: Any, asked: int | None) -> int:
    window = int(tokenizer.model_max_length)
    if (positions := getattr(model.config, "max_position_embeddings", 0)) > 0:
        table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
        # RoBERTa and its kin count positions from one past the padding id.
        padding = getattr(table, "padding_idx", None)
        window = min(window, positions - (0 if padding is None else padding + 1))
    if asked is not None and asked > window:
        raise UserError(f"training.max_length is {asked}, and the model reads at most {window} tokens. Lower it.")
    return min(window, TaskSpec.max_length) if asked is None else asked


class TokenIds:
    """Token ids end to end, each text's followed by an end mark."""

    END = -1

    def __init__(self, ids: NDArray[np.int32]) -> None:
        self.ids = ids
        blocks = range(0, len(ids), 2**22)
        self._ends = np.concatenate([at + np.flatnonzero(ids[at : at + 2**22] == self.END) for at in blocks])
        self.lengths: NDArray[np.intp] = np.diff(self._ends, prepend=-1) - 1

    def __getitem__(self, index: int) -> NDArray[np.int32]:
        end = self._ends[index]
        return self.ids[end - self.lengths[index] : end]

    def padded(self, rows: NDArray[np.intp], padding: int, device: torch.device) -> dict[str, torch.Tensor]:
        mask = np.arange(self.lengths[rows].max()) < self.lengths[rows, None]
        ids = np.full(mask.shape, padding)
        ids[mask] = np.concatenate([self[row] for row in rows])
        return {
            "input_ids": torch.from_numpy(ids).to(device),
            "attention_mask": torch.from_numpy(mask).long().to(device),
        }


class Encoded:
    """Rows as a model reads them: one or more texts each, and what it should make of them."""

    def __init__(self, columns: list[TokenIds], targets: NDArray[Any], counts: NDArray[np.int64] | None = None) -> None:
        self.columns = columns
        self.targets = targets
        self.counts = np.ones(len(targets), np.int64) if counts is None else counts
        """How many terms each row adds to the loss."""
        self.lengths: NDArray[np.intp] = np.sum([column.lengths for column in columns], axis=0)

    def __len__(self) -> int:
        return len(self.targets)

    def __add__(self, other: Encoded) -> Encoded:
        columns = [TokenIds(np.concatenate([a.ids, b.ids])) for a, b in zip(self.columns, other.columns, strict=True)]
        return Encoded(columns, np.concatenate([self.targets, other.targets]), np.append(self.counts, other.counts))


def tokenize(tokenizer: Any, texts: Sequence[str], max_length: int, prepare: Prepare = list) -> TokenIds:
    """The ids of a large file are mapped from the cache."""
    chunks = _tokenize(tokenizer, texts, max_length, prepare)

    def write(path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(chunk.tobytes() for chunk in chunks)

    if len(texts) < _CACHED_FROM_ROWS:
        return TokenIds(np.concatenate(list(chunks)))
    key = _content_key(tokenizer, (prepare([text])[0] for text in texts), max_length)
    return TokenIds(np.memmap(cached(f"{key}.ids", write), np.int32, "r"))


def _joined(texts: Iterable[Sequence[int]]) -> NDArray[np.int32]:
    return np.fromiter(chain.from_iterable([*ids, TokenIds.END] for ids in texts), "<i4")


def _tokenize(tokenizer: Any, texts: Sequence[str], max_length: int, prepare: Prepare) -> Iterator[NDArray[np.int32]]:
    """The tokenizer's own output is many times larger than the ids, so only a slice of it is alive at once."""
    for start in range(0, len(texts), 1000):
        batch = prepare(texts[start : start + 1000])
        encoded = tokenizer(batch, truncation=True, max_length=max_length, return_attention_mask=False)
        yield _joined(encoded["input_ids"])


def _content_key(tokenizer: Any, texts: Iterable[str], max_length: int) -> str:
    # Truncation and padding are whatever the last call left behind.
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
    settings = [rules, max_length, tokenizer.truncation_side, tokenizer.split_special_tokens]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for text in texts:
        digest.update(text.encode() + b"\xff")
    return digest.hexdigest()

"""One vector for each text, as sentence-transformers would give it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForTextEncoding

from tunedock.manifest import Embedding, Manifest
from tunedock_serving.engine.encoder import Pooling
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.encoding import EncodingPredictor
from tunedock_serving.predictors.loading import load_config, load_tokenizer, load_weights, require_all
from tunedock_serving.protocol import Result

_DENSE_FILE = "dense.safetensors"


class Embedder(EncodingPredictor):
    model_class = AutoModel
    dense: Mapping[str, Tensor] = {}
    """The linear layers after the pooling: `0.weight`, `0.bias` and so on."""

    @property
    def settings(self) -> Embedding:
        return cast(Embedding, self.manifest.embedding)

    @classmethod
    def load(cls, folder: Path, manifest: Manifest, device: str | None = None, weights: Path | None = None) -> Self:
        embedder = cls(load_backbone(weights or folder), load_tokenizer(folder), manifest, device)
        if embedder.settings.dense_activations:
            embedder.dense = load_file(folder / _DENSE_FILE)
        return embedder

    def save_extras(self, folder: Path) -> None:
        if self.dense:
            save_file(dict(self.dense), folder / _DENSE_FILE)

    def prepare(self, texts: Sequence[str], prompt_name: str | None = None) -> list[str]:
        prompt = self.settings.prompts.get(prompt_name or self.settings.default_prompt or "", "")
        return [(prompt + text).lower() if self.settings.lower_case else prompt + text for text in texts]

    def tokenize(self, texts: Sequence[str], prompt_name: str | None = None, **options: Any) -> Any:
        encoded = super().tokenize(self.prepare(texts, prompt_name), **options)
        if not self.settings.include_prompt:
            encoded["prompt_length"] = [self._prompt_length(prompt_name)] * len(texts)
        return encoded

    def _prompt_length(self, prompt_name: str | None) -> int:
        (prompt,) = self.prepare([""], prompt_name)
        ids = self.tokenizer(prompt)["input_ids"] if prompt else []
        return len(ids) - bool(ids and ids[-1] in self.tokenizer.all_special_ids)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        inputs = {key: value for key, value in batch.items() if key != "prompt_length"}
        states, mask = self.model(**inputs).last_hidden_state.float(), batch["attention_mask"]
        if not self.settings.include_prompt:
            skipped = batch["prompt_length"][:, None] if "prompt_length" in batch else self._prompt_length(None)
            mask = mask * (mask.cumsum(1) > skipped)
        return self.finish(torch.cat([_pool(mode, states, mask) for mode in self.settings.pooling], dim=1))

    def fast_pooling(self) -> Pooling | None:
        mode, *others = self.settings.pooling
        return mode if (mode == "cls" or mode == "mean") and not others and self.settings.include_prompt else None

    def finish(self, pooled: Tensor) -> Tensor:
        for at, activation in enumerate(self.settings.dense_activations):
            pooled = pooled @ self.dense[f"{at}.weight"].to(pooled).T + self.dense[f"{at}.bias"].to(pooled)
            pooled = getattr(nn, activation)()(pooled)
        return (nn.functional.normalize(pooled) if self.settings.normalize else pooled)[:, : self.settings.dimensions]

    def describe(self, values: list[float], tokens: int) -> Result:
        return {"embedding": values, "tokens": tokens}

    def distance(self, first: Values, second: Values) -> float:
        return float((np.linalg.norm(first - second, axis=1) / np.linalg.norm(first, axis=1)).max())


def load_backbone(folder: Path) -> Any:
    """The transformer with no head. Of an encoder and a decoder, it is the encoder."""
    kind = AutoModelForTextEncoding if "t5" in load_config(folder).model_type else AutoModel
    model, absent = load_weights(kind, folder)
    if hasattr(model, "pooler"):
        model.pooler = None
    require_all([name for name in absent if not name.startswith("pooler.")], folder)
    return model


def _pool(mode: str, states: Tensor, mask: Tensor) -> Tensor:
    places = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    texts = torch.arange(len(mask), device=mask.device)
    match mode:
        case "cls":
            return states[texts, mask.argmax(1)]
        case "lasttoken":
            return states[texts, (mask * places).argmax(1)]
        case "max":
            return states.masked_fill(mask[..., None] == 0, -1e9).amax(1)
    shares = (mask * places if mode == "weightedmean" else mask)[..., None].to(states)
    total = shares.sum(1).clamp(min=1e-9)
    return (states * shares).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)

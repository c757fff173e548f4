"""One vector for each text, as sentence-transformers would give it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tunedock.manifest import Embedding, Manifest
from tunedock_serving.engine.encoder import Pooling
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.encoding import EncodingPredictor
from tunedock_serving.predictors.loading import load_backbone, load_tokenizer
from tunedock_serving.predictors.model import Model
from tunedock_serving.predictors.pooling import pool
from tunedock_serving.protocol import Result

_DENSE_FILE = "dense.safetensors"


class Dense(NamedTuple):
    """The linear layers after the pooling."""

    weights: Mapping[str, Tensor]
    """`0.weight`, `0.bias` and so on."""

    def save(self, folder: Path) -> None:
        save_file(dict(self.weights), folder / _DENSE_FILE)


class Embedder(EncodingPredictor):
    @property
    def settings(self) -> Embedding:
        return cast(Embedding, self.manifest.embedding)

    @classmethod
    def load(cls, folder: Path, manifest: Manifest, device: str | None = None, weights: Path | None = None) -> Model:
        dense = (
            Dense(load_file(folder / _DENSE_FILE)) if cast(Embedding, manifest.embedding).dense_activations else None
        )
        return Model(load_backbone(weights or folder), load_tokenizer(folder), manifest, dense, device)

    def prepare(self, texts: Sequence[str], prompt_name: str | None = None) -> list[str]:
        prompt = self.settings.prompts.get(prompt_name or self.settings.default_prompt or "", "")
        written = tuple(filter(None, self.settings.prompts.values())) if self.settings.written_prompts else ()
        texts = [text if text.startswith(written) else prompt + text for text in texts]
        return [text.lower() if self.settings.lower_case else text for text in texts]

    def tokenize(self, texts: Sequence[str], prompt_name: str | None = None, **options: Any) -> Any:
        encoded = super().tokenize(self.prepare(texts, prompt_name), **options)
        if not self.settings.include_prompt:
            encoded["prompt_length"] = [self.prompt_length(prompt_name)] * len(texts)
        return encoded

    def prompt_length(self, prompt_name: str | None) -> int:
        (prompt,) = self.prepare([""], prompt_name)
        ids = self.tokenizer(prompt)["input_ids"] if prompt else []
        return len(ids) - bool(ids and ids[-1] in self.tokenizer.all_special_ids)

    def forward(self, module: Any, batch: dict[str, Tensor]) -> Tensor:
        inputs = {key: value for key, value in batch.items() if key != "prompt_length"}
        states, mask = module(**inputs).last_hidden_state.float(), batch["attention_mask"]
        if not self.settings.include_prompt:
            skipped = batch["prompt_length"][:, None] if "prompt_length" in batch else self.prompt_length(None)
            mask = mask * (mask.cumsum(1) > skipped)
        return self.finish(torch.cat([pool(mode, states, mask) for mode in self.settings.pooling], dim=1))

    @classmethod
    def fast_pooling(cls, model: Model) -> Pooling | None:
        settings = cast(Embedding, model.manifest.embedding)
        mode, *others = settings.pooling
        return mode if (mode == "cls" or mode == "mean") and not others and settings.include_prompt else None

    def finish(self, pooled: Tensor) -> Tensor:
        for at, activation in enumerate(self.settings.dense_activations):
            pooled = pooled @ self.head.weights[f"{at}.weight"].to(pooled).T + self.head.weights[f"{at}.bias"].to(
                pooled
            )
            pooled = getattr(nn, activation)()(pooled)
        return (nn.functional.normalize(pooled) if self.settings.normalize else pooled)[:, : self.settings.dimensions]

    def describe(self, values: Values, tokens: list[int]) -> list[Result]:
        return [{"embedding": row, "tokens": count} for row, count in zip(values.tolist(), tokens, strict=True)]

    def distance(self, first: Values, second: Values) -> float:
        return float((np.linalg.norm(first - second, axis=1) / np.linalg.norm(first, axis=1)).max())

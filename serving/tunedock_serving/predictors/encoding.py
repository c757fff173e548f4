"""Predictors that read a text once and give one row of numbers for it."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from tunedock.errors import UserError
from tunedock.manifest import Manifest, Precision
from tunedock_serving.engine.architectures import covers, layers_of
from tunedock_serving.engine.building import CALIBRATION_FILE, Encode, build_encoder, calibrate
from tunedock_serving.engine.encoder import Pooling
from tunedock_serving.engine.grouping import group_by_length
from tunedock_serving.engine.linears import speed_up_linears
from tunedock_serving.predictors.base import PROBE_TEXTS, Outputs, Predictor, Values
from tunedock_serving.protocol import Result

# Per device: the most tokens in one pass, padding included, and the padding that costs about as much as a pass.
_TOKEN_BUDGET = {"cpu": (2048, 24), "cuda": (16384, 4096)}
_CALIBRATION_TOKENS = 64


class EncodingPredictor(Predictor):
    _encode: Encode | None = None

    @abstractmethod
    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """One row of numbers for each text of a padded batch, from transformers' own model."""

    @abstractmethod
    def fast_pooling(self) -> Pooling | None:
        """What `finish` needs from the fast encoder, if that can supply it."""

    @abstractmethod
    def finish(self, pooled: torch.Tensor) -> torch.Tensor:
        """The rest of `forward`, after the pooling."""

    @abstractmethod
    def describe(self, values: Values, tokens: list[int]) -> list[Result]:
        """Each row of numbers, as callers see it."""

    def tokenize(self, texts: Sequence[str], **options: Any) -> Any:
        return self.tokenizer(list(texts), truncation=True, max_length=self.manifest.max_length, **options)

    @torch.inference_mode()
    def run(self, texts: Sequence[str], **options: Any) -> Outputs:
        encoded = self.tokenize(texts, **options)
        lengths = [len(ids) for ids in encoded["input_ids"]]
        fast = self._encode
        values = self.in_batches(encoded, self.forward) if fast is None else self.finish(fast(encoded["input_ids"]))
        return Outputs(values.float().cpu().numpy(), [bool(each.overflowing) for each in encoded.encodings], lengths)

    def in_batches(self, encoded: Any, forward: Callable[[dict[str, torch.Tensor]], torch.Tensor]) -> torch.Tensor:
        """What `forward` gives for each tokenized text, from padded batches of like length."""
        order: list[int] = []
        parts = []
        for group in group_by_length([len(ids) for ids in encoded["input_ids"]], *_TOKEN_BUDGET[self.device.type]):
            rows = {key: [column[index] for index in group] for key, column in encoded.items()}
            parts.append(forward(self._padded(rows)))
            order += group
        return torch.cat(parts)[np.argsort(order)]

    def _padded(self, rows: dict[str, Any]) -> Any:
        """With the model's own pad id, by which a decoder finds a text's last token, and not the tokenizer's."""
        batch = self.tokenizer.pad(rows, return_tensors="pt").to(self.device)
        if (padding := getattr(self.model.config, "pad_token_id", None)) is not None:
            batch["input_ids"].masked_fill_(batch["attention_mask"] == 0, padding)
        return batch

    def predict(self, texts: Sequence[str], **options: Any) -> list[Result]:
        if not texts:
            return []
        values, truncated, tokens = self.run(texts, **options)
        if not np.isfinite(values).all():
            raise FloatingPointError("The model's answer is not a number.")
        results = zip(self.describe(values, tokens), truncated, strict=True)
        return [result | {"truncated": True} if cut else result for result, cut in results]

    def variants(self) -> list[Precision]:
        return ["int8", "bfloat16", "float16"] if self._pooling() else []

    def accelerate(self, precision: Precision, device: str, folder: Path) -> None:
        self.device, self.precision = torch.device(device), precision
        self.model.to(device)
        if (pooling := self._pooling()) is None:
            speed_up_linears(self.model)
            return
        calibration = load_file(folder / CALIBRATION_FILE) if precision == "int8" else {}
        with torch.no_grad():
            self._encode = build_encoder(self.model, pooling, precision, calibration)
        del layers_of(self.model)[:]

    def save_calibration(self, texts: Sequence[str], folder: Path) -> None:
        if pooling := self._pooling():
            starts = [ids[:_CALIBRATION_TOKENS] for ids in self.tokenize([*PROBE_TEXTS, *texts])["input_ids"]]
            save_file(calibrate(self.model, pooling, starts), folder / CALIBRATION_FILE)

    def record_probes(self) -> Manifest:
        manifest = super().record_probes()
        with torch.inference_mode():
            together = self.forward(self._padded(dict(self.tokenize(PROBE_TEXTS)))).cpu().numpy()
        if self.distance(np.array([probe.output for probe in manifest.probes]), together) > self.tolerance:
            raise UserError(
                f"Padding changes the answers of {self.manifest.base_model}, so one caller's text would change "
                "another's result. Choose a model of another architecture."
            )
        return manifest

    def _pooling(self) -> Pooling | None:
        return self.fast_pooling() if covers(self.model) else None

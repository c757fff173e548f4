"""What every predictor does: batching by length, and the probes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from tunedock.errors import UserError
from tunedock.manifest import Manifest, Probe
from tunedock_serving.predictors.loading import load_tokenizer, load_weights
from tunedock_serving.protocol import Result

PROBE_TEXTS = (
    "Yes.",
    "The parcel arrived on Tuesday, and the box was in good condition.",
    "Why does the app close whenever I open the settings page? That is the third time today!",
    "Grüße aus Köln, 東京 and São Paulo 🙂",
    "The committee met to review the schedule, and agreed to meet again in the spring. " * 6,
)
# Float32 kernels round differently on other processors, by far less than any wrong weight would cause.
PROBE_TOLERANCE = 1e-3

# Per device: the most tokens in one pass, padding included, and the padding that costs about as much as a pass.
_TOKEN_BUDGET = {"cpu": (2048, 24), "cuda": (16384, 4096)}


class Outputs(NamedTuple):
    values: NDArray[np.float32]
    """One row for each text."""
    truncated: list[bool]


class Predictor(ABC):
    model_class: ClassVar[Any]
    """The transformers auto class that loads this task's models."""

    def __init__(self, model: Any, tokenizer: Any, manifest: Manifest, device: str | None = None) -> None:
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.model = model.to(self.device).eval()
        self.tokenizer = tokenizer
        self.manifest = manifest
        self.precision = "float32"

    @classmethod
    def load(cls, folder: Path, manifest: Manifest, device: str | None = None) -> Self:
        model, absent = load_weights(cls.model_class, folder)
        if absent:
            raise UserError(f"The model in {folder} lacks the weights {', '.join(absent[:4])}. Build it again.")
        return cls(model, load_tokenizer(folder), manifest, device)

    @abstractmethod
    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """One row of numbers for each text of a padded batch."""

    @abstractmethod
    def describe(self, values: list[float]) -> Result:
        """One such row, as callers see it."""

    @torch.inference_mode()
    def run(self, texts: Sequence[str]) -> Outputs:
        encoded = self.tokenizer(list(texts), truncation=True, max_length=self.manifest.max_length)
        lengths = [len(ids) for ids in encoded["input_ids"]]
        order: list[int] = []
        parts = []
        for group in group_by_length(lengths, *_TOKEN_BUDGET[self.device.type]):
            rows = {key: [column[index] for index in group] for key, column in encoded.items()}
            parts.append(self.forward(self.tokenizer.pad(rows, return_tensors="pt").to(self.device)))
            order += group
        values = torch.cat(parts).float().cpu().numpy()[np.argsort(order)]
        return Outputs(values, [bool(encoding.overflowing) for encoding in encoded.encodings])

    def predict(self, texts: Sequence[str]) -> list[Result]:
        if not texts:
            return []
        values, truncated = self.run(texts)
        if not np.isfinite(values).all():
            raise FloatingPointError("The model's answer is not a number.")
        return [
            self.describe(row) | ({"truncated": True} if cut else {})
            for row, cut in zip(values.tolist(), truncated, strict=True)
        ]

    def record_probes(self) -> Manifest:
        """The manifest with the model's present answers in it."""
        alone = np.concatenate([self.run([text]).values for text in PROBE_TEXTS])
        if not np.isfinite(alone).all():
            raise UserError("The model answers NaN, so its training diverged. Lower training.learning_rate.")
        batch = self.tokenizer(list(PROBE_TEXTS), truncation=True, max_length=self.manifest.max_length, padding=True)
        with torch.inference_mode():
            together = self.forward(batch.convert_to_tensors("pt").to(self.device)).cpu().numpy()
        if np.abs(together - alone).max() > PROBE_TOLERANCE:
            raise UserError(
                f"Padding changes the answers of {self.manifest.base_model}, so one caller's text would change "
                "another's result. Choose a model of another architecture."
            )
        probes = [
            Probe(text=text, output=[round(value, 6) for value in output])
            for text, output in zip(PROBE_TEXTS, alone.tolist(), strict=True)
        ]
        return self.manifest.model_copy(update={"probes": probes})

    def replay_probes(self) -> None:
        probes = self.manifest.probes
        expected = np.array([probe.output for probe in probes])
        actual = self.run([probe.text for probe in probes]).values
        gap = float(np.abs(actual - expected).max()) if actual.shape == expected.shape else np.inf
        if not gap <= PROBE_TOLERANCE:
            raise UserError(
                f"The model {self.manifest.name!r} fails its probes: its answers differ from the recorded ones by "
                f"{gap:.4g}, and the limit is {PROBE_TOLERANCE}. Its weights or tokenizer are not the ones that "
                "were trained. Restore them, or train and package it again."
            )


def group_by_length(lengths: Sequence[int], budget: int, spare_padding: int) -> Iterator[list[int]]:
    """Groups positions of like length, so that no pass is over `budget` tokens or grows by much padding at once."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group:
            added_padding = (lengths[index] - lengths[group[-1]]) * len(group)
            if added_padding > spare_padding or lengths[index] * (len(group) + 1) > budget:
                yield group
                group = []
        group.append(index)
    if group:
        yield group

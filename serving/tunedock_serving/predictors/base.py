"""What every predictor does: answering, and proving by its probes that it is the model that was trained."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tunedock.errors import UserError
from tunedock.manifest import Manifest, Precision, Probe
from tunedock_serving.limits import Limits
from tunedock_serving.predictors.model import Model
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

Values = NDArray[np.float32]


class Outputs(NamedTuple):
    values: Values
    """One row for each text."""
    truncated: list[bool]
    tokens: list[int]


class FastPath(NamedTuple):
    precision: Precision
    device: str
    folder: Path
    """The model's, which has the calibration that int8 needs."""


class Predictor(ABC):
    """Answers with a model, and never changes it."""

    def __init__(self, model: Model, fast: FastPath | None = None) -> None:
        """Without `fast`, it runs `model` itself, which is the reference that every fast path is compared with."""
        self.tokenizer, self.manifest = model.tokenizer, model.manifest
        self.precision: Precision = fast.precision if fast else "float32"
        self.tolerance = PROBE_TOLERANCE
        """How far its float32 answers may be from those on another machine."""
        self.device = torch.device(fast.device) if fast else model.device
        self.build(model.copy() if fast else model, fast)

    @abstractmethod
    def build(self, model: Model, fast: FastPath | None) -> None:
        """Keeps what it needs of the model. With `fast`, that is its own copy, to move, cast and patch."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, manifest: Manifest, device: str | None = None, weights: Path | None = None) -> Model:
        """`weights` is the base model's folder, if `folder` holds only an adapter, which is left to the caller."""

    @classmethod
    @abstractmethod
    def variants(cls, model: Model) -> list[Precision]:
        """The precisions besides float32 that the fast path has for this model."""

    @classmethod  # noqa: B027
    def save_calibration(cls, model: Model, texts: Sequence[str], folder: Path) -> None:
        """Saves what int8 needs, if that is one of the variants."""

    @classmethod
    def relax_int8(cls, model: Model, folder: Path) -> Iterator[str]:
        """Each step changes the calibration in `folder` so that int8 is more exact and slower, and says how."""
        return iter(())

    @classmethod
    def release_facts(cls, model: Model, folder: Path) -> dict[str, Any]:
        """The keys of the release file by which a stack sizes and places the model that is packaged in `folder`."""
        return {"parameters": model.module.num_parameters()}

    def prepare_to_serve(self, limits: Limits) -> None:  # noqa: B027
        """Does what would otherwise hold up a live request."""

    @abstractmethod
    def run(self, texts: Sequence[str]) -> Outputs: ...

    def run_reference(self, texts: Sequence[str]) -> Outputs:
        """As `run`, but by transformers' own forward pass where the engine has another even without `fast`."""
        return self.run(texts)

    def check_long_texts(self) -> None:  # noqa: B027
        """For the gate: raises if texts longer than any that it compares would be answered wrongly."""

    @abstractmethod
    def predict(self, texts: Sequence[str], **options: Any) -> list[Result]:
        """The answers as callers see them."""

    def distance(self, first: Values, second: Values) -> float:
        """The largest difference between two sets of outputs."""
        return float(np.abs(first - second).max())

    def record_probes(self) -> Manifest:
        """The manifest with the model's present answers in it."""
        alone = np.concatenate([self.run_reference([text]).values for text in PROBE_TEXTS])
        if not np.isfinite(alone).all():
            raise UserError("The model answers NaN, so its training diverged. Lower training.learning_rate.")
        probes = [
            Probe(text=text, output=[round(value, 6) for value in output])
            for text, output in zip(PROBE_TEXTS, alone.tolist(), strict=True)
        ]
        return self.manifest.model_copy(update={"probes": probes})

    def probe_gap(self) -> float:
        probes = self.manifest.probes
        expected = np.array([probe.output for probe in probes], np.float32)
        actual = self.run([probe.text for probe in probes]).values
        return self.distance(expected, actual) if actual.shape == expected.shape else np.inf

    def replay_probes(self) -> None:
        if not (gap := self.probe_gap()) <= self.tolerance:
            raise UserError(
                f"The model {self.manifest.name!r} fails its probes: its answers differ from the recorded ones by "
                f"{gap:.4g}, and the limit is {self.tolerance}. Its weights or tokenizer are not the ones that "
                "were trained, or the engine cannot run its architecture. Restore them, or train it again."
            )

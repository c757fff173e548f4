"""Predictors that read a text once and give one row of numbers for it."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load, load_file, save_file

from tunedock.errors import UserError
from tunedock.manifest import Manifest, Precision
from tunedock_serving.engine.architectures import has_fast_path, layers_of
from tunedock_serving.engine.building import CALIBRATION_FILE, Encode, build_encoder, calibrate
from tunedock_serving.engine.encoder import Pooling
from tunedock_serving.engine.grouping import group_by_length
from tunedock_serving.engine.linears import speed_up_linears
from tunedock_serving.engine.padded import Padded
from tunedock_serving.limits import Limits
from tunedock_serving.predictors.base import PROBE_TEXTS, FastPath, Outputs, Predictor, Values
from tunedock_serving.predictors.model import Model
from tunedock_serving.protocol import Result

# Per device: the padding that costs about as much as a forward pass, and the most tokens in one, padding included.
_BATCHING = {"cpu": (24, 2048), "cuda": (4096, 16384)}
_CALIBRATION_TOKENS = 64

logger = logging.getLogger(__name__)


class EncodingPredictor(Predictor):
    def build(self, model: Model, fast: FastPath | None) -> None:
        """The fast path keeps the embeddings, its own packed layers and the head, and lets go of the rest."""
        if fast:
            model.to(fast.device)
        self._pad_id = getattr(model.module.config, "pad_token_id", None)
        self._module, self.head = model.module, cast(Any, model.head)
        self._encode: Encode | None = None
        if fast and (pooling := self._pooling(model)):
            calibration = load_file(fast.folder / CALIBRATION_FILE) if fast.precision == "int8" else {}
            with torch.no_grad():
                self._encode = build_encoder(model.module, pooling, fast.precision, calibration)
            self._module, self.head = None, self.head_after_pooling(model)
        elif fast:
            speed_up_linears(model.module)

    def prepare_to_serve(self, limits: Limits) -> None:
        if not isinstance(self._encode, Padded):
            return
        expected = self.run(PROBE_TEXTS).values
        try:
            self._encode.capture_graphs(self.manifest.max_length)
            if self.distance(expected, self.run(PROBE_TEXTS).values) <= self.tolerance:
                return
            problem = "they change the probes' answers"
        except RuntimeError as error:
            problem = str(error).partition("\n")[0]
        logger.warning("CUDA graphs are passed over: %s.", problem)
        self._encode.drop_graphs()

    @abstractmethod
    def forward(self, module: Any, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """One row of numbers for each text of a padded batch, from the transformers model."""

    @classmethod
    def fast_pooling(cls, model: Model) -> Pooling | None:
        """What `finish` needs from the fast encoder, if that can supply it."""
        return None

    def head_after_pooling(self, model: Model) -> Any:
        """What `finish` finds in `self.head` on the fast path."""
        return model.head

    def finish(self, pooled: torch.Tensor) -> torch.Tensor:
        """The rest of `forward`, after the pooling."""
        return pooled

    @abstractmethod
    def describe(self, values: Values, tokens: list[int]) -> list[Result]:
        """Each row of numbers, as callers see it."""

    def tokenize(self, texts: Sequence[str], **options: Any) -> Any:
        return self.tokenizer(list(texts), truncation=True, max_length=self.manifest.max_length, **options)

    @torch.inference_mode()
    def run(self, texts: Sequence[str], **options: Any) -> Outputs:
        encoded = self.tokenize(texts, **options)
        lengths = [len(ids) for ids in encoded["input_ids"]]
        if self._encode is None:
            values = self.in_batches(encoded, partial(self.forward, self._module))
        else:
            values = self.finish(self._encode(encoded["input_ids"]))
        return Outputs(values.float().cpu().numpy(), [bool(each.overflowing) for each in encoded.encodings], lengths)

    def in_batches(self, encoded: Any, forward: Callable[[dict[str, torch.Tensor]], torch.Tensor]) -> torch.Tensor:
        """What `forward` gives for each tokenized text, from padded batches of like length."""
        order: list[int] = []
        parts = []
        for group in group_by_length([len(ids) for ids in encoded["input_ids"]], *_BATCHING[self.device.type]):
            rows = {key: [column[index] for index in group] for key, column in encoded.items()}
            parts.append(forward(self._padded(rows)))
            order += group.tolist()
        return torch.cat(parts)[torch.from_numpy(np.argsort(order))]

    def _padded(self, rows: dict[str, Any]) -> Any:
        """With the model's own pad id, by which a decoder finds a text's last token, and not the tokenizer's."""
        batch = self.tokenizer.pad(rows, return_tensors="pt").to(self.device)
        if self._pad_id is not None:
            batch["input_ids"].masked_fill_(batch["attention_mask"] == 0, self._pad_id)
        return batch

    def predict(self, texts: Sequence[str], **options: Any) -> list[Result]:
        if not texts:
            return []
        values, truncated, tokens = self.run(texts, **options)
        if not np.isfinite(values).all():
            raise FloatingPointError("The model's answer is not a number.")
        results = zip(self.describe(values, tokens), truncated, strict=True)
        return [result | {"truncated": True} if cut else result for result, cut in results]

    @classmethod
    def variants(cls, model: Model) -> list[Precision]:
        return ["int8", "bfloat16", "float16"] if cls._pooling(model) else []

    @classmethod
    def save_calibration(cls, model: Model, texts: Sequence[str], folder: Path) -> None:
        if pooling := cls._pooling(model):
            starts = [ids[:_CALIBRATION_TOKENS] for ids in cls(model).tokenize([*PROBE_TEXTS, *texts])["input_ids"]]
            (on_cpu := model.copy()).to("cpu")
            save_file(calibrate(on_cpu.module, pooling, starts), folder / CALIBRATION_FILE)

    @classmethod
    def relax_int8(cls, model: Model, folder: Path) -> Iterator[str]:
        """The first layers are the most sensitive, since all the others amplify their errors."""
        path, layers = folder / CALIBRATION_FILE, len(layers_of(model.module))
        scales = load(path.read_bytes())
        for count in sorted({layers * quarters // 4 for quarters in (1, 2, 3)} - {0}):
            save_file({name: each for name, each in scales.items() if int(name.partition(".")[0]) >= count}, path)
            yield f"the first {count} of {layers} layers in bfloat16"

    def record_probes(self) -> Manifest:
        manifest = super().record_probes()
        with torch.inference_mode():
            together = self.forward(self._module, self._padded(dict(self.tokenize(PROBE_TEXTS)))).cpu().numpy()
        if self.distance(np.array([probe.output for probe in manifest.probes], np.float32), together) > self.tolerance:
            raise UserError(
                f"Padding changes the answers of {self.manifest.base_model}, so one caller's text would change "
                "another's result. Choose a model of another architecture."
            )
        return manifest

    @classmethod
    def _pooling(cls, model: Model) -> Pooling | None:
        return cls.fast_pooling(model) if has_fast_path(model.module) else None

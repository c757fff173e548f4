"""Models that turn texts into answers. Evaluation, the release gate and serving all run these."""

import logging
from pathlib import Path
from pkgutil import resolve_name

import torch

from tunedock.engines import gpu_precisions
from tunedock.errors import UserError
from tunedock.manifest import Manifest, Precision
from tunedock.tasks import get_task
from tunedock_serving.engine.linears import has_kernels
from tunedock_serving.predictors.base import FastPath, Predictor
from tunedock_serving.predictors.model import Model, default_device
from tunedock_serving.predictors.storage import precision_name, stored_dtype

__all__ = ["VARIANT_TOLERANCE", "FastPath", "Model", "Predictor", "fastest", "load_predictor", "predictor_class"]

# The float32 probes have vouched for the weights by now, so these only have to catch a kernel that is broken here.
VARIANT_TOLERANCE = 0.4

logger = logging.getLogger(__name__)


def predictor_class(manifest: Manifest) -> type[Predictor]:
    kind: type[Predictor] = resolve_name(get_task(manifest.task).predictor_class)
    return kind


def load_predictor(folder: Path, manifest: Manifest, device: str | None = None, precision: str = "auto") -> Predictor:
    """The fastest form of the model in `folder` that answers the manifest's probes as recorded."""
    return fastest(predictor_class(manifest).load(folder, manifest, "cpu"), folder, device, precision)


def fastest(model: Model, folder: Path, device: str | None = None, asked: str = "auto") -> Predictor:
    kind, device = predictor_class(model.manifest), device or default_device()
    kind(model).replay_probes()
    predictor: Predictor | None
    for precision in choose_precisions(model.manifest, device, asked, precision_name(stored_dtype(model.module))):
        try:
            predictor = kind(model, FastPath(precision, device, folder))
            gap = predictor.probe_gap()
        except RuntimeError as error:
            problem = str(error).partition("\n")[0]
        else:
            if gap <= (predictor.tolerance if precision == "float32" else VARIANT_TOLERANCE):
                return predictor
            problem = f"its probes are off by {gap:.3g}"
        if asked not in ("auto", "float32"):
            raise UserError(f"{precision} does not work on this machine: {problem}. Leave out --precision.")
        logger.warning("The fast path in %s is passed over: %s.", precision, problem)
        predictor = None  # Frees its weights before the next one's are made.
    model.to(device)
    return kind(model)


def choose_precisions(manifest: Manifest, device: str, asked: str, stored: Precision = "float32") -> list[Precision]:
    """What to try on this device, the fastest first."""
    gated = manifest.variants
    usable: list[Precision]
    if device == "cpu":
        quick: list[Precision] = ["int8", "bfloat16", "float16"]
        usable = [*(each for each in quick if each in gated and has_kernels(getattr(torch, each))), "float32"]
    else:
        gated = [*gated, *manifest.gpu_variants]
        usable = gpu_precisions(gated, stored, has_bfloat16=torch.cuda.is_bf16_supported(including_emulation=False))
    if asked != "auto" and asked not in usable:
        cause = "this machine has no hardware for it" if asked in gated else "it did not pass the gate"
        raise UserError(f"This archive cannot run in {asked}: {cause}. Choose from {', '.join(usable)}.")
    return [each for each in usable if asked in ("auto", each)]

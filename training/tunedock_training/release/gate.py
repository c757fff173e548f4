"""The release gate: an archive has to answer as the trained model does, and each faster variant nearly so."""

from pathlib import Path

import numpy as np
import torch

from tunedock.errors import UserError
from tunedock.manifest import Precision
from tunedock.release import GateResult, Variant
from tunedock_serving.engine.linears import has_kernels
from tunedock_serving.predictors import VARIANT_TOLERANCE, FastPath, Model, Predictor, predictor_class
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.model import default_device
from tunedock_serving.predictors.storage import stored_dtype
from tunedock_training.evidence.report import Scores
from tunedock_training.release.sample import Sample
from tunedock_training.tasks.registry import training_class

# What rounding merged weights to 16 bits may move a text's mean log-probability by.
ROUNDING_TOLERANCE = 0.1


class MergeError(UserError):
    """The archive is not the trained model."""


def judge_archive(predictor: Predictor, trained: Values, packaged: Values, *, is_rounded: bool) -> GateResult:
    """Merging in float32 only reorders sums, so a label can change only where two were tied."""
    gap, limit = predictor.distance(trained, packaged), ROUNDING_TOLERANCE if is_rounded else predictor.tolerance
    agreement = training_class(predictor.manifest.task).label_agreement(predictor.manifest, trained, packaged)
    if not gap <= limit:
        remedy = "If the model has an adapter, train it with `method: full`, which needs no merge."
        raise MergeError(
            f"The archive does not answer as the trained model does: on {len(trained)} texts, their outputs differ by "
            f"up to {gap:.4g}, where the limit is {limit}. Nothing was written. "
            + ("Pass --adapter-only, which rounds nothing." if is_rounded else remedy)
        )
    return GateResult(rows=len(trained), label_agreement=agreement, largest_probability_gap=round(gap, 6))


def judge_variant(
    precision: Precision, model: Model, folder: Path, sample: Sample, scores: Scores, outputs: Values
) -> Variant:
    """Runs the model from `folder` in one precision, against its float32 `scores` and `outputs` on the sample."""
    least = training_class(model.manifest.task).gate_rows
    if len(sample) < least:
        reason = f"{len(sample)} texts are too few to tell; pass --data with {least} or more"
        if precision == "int8" or stored_dtype(model.module) == torch.float32:
            return Variant(passed=False, reason=reason)
        # In float32 it would need twice the GPU, so there the texts at hand have to do.
        found = _try_variant(precision, model, folder, sample, scores, outputs)
        verdict = f"For GPUs it {'passes' if found.passed else 'fails'} on these: {found.reason}"
        return Variant(passed=False, passed_for_gpus=found.passed, reason=f"{reason}. {verdict}")
    if precision == "int8" and not has_kernels(torch.int8):
        return Variant(passed=False, reason="scoring it takes an x86 processor with AVX2")
    variant = _try_variant(precision, model, folder, sample, scores, outputs)
    if precision == "int8" and not variant.passed:
        for change in predictor_class(model.manifest).relax_int8(model, folder):
            variant = _try_variant(precision, model, folder, sample, scores, outputs)
            variant = variant.model_copy(update={"reason": f"with {change}, {variant.reason}"})
            if variant.passed:
                break
    return variant


def _try_variant(
    precision: Precision, model: Model, folder: Path, sample: Sample, scores: Scores, outputs: Values
) -> Variant:
    manifest, task = model.manifest, training_class(model.manifest.task)
    fast = FastPath(precision, "cpu" if precision == "int8" else default_device(), folder)
    predictor = predictor_class(manifest)(model, fast)
    if not (gap := predictor.probe_gap()) <= VARIANT_TOLERANCE * 3 / 4:
        return Variant(passed=False, reason=f"its answers to the probes are off by {gap:.3g}")
    own_scores, own_outputs = sample.run(predictor)
    if not np.isfinite(own_outputs).all():
        return Variant(passed=False, reason="its numbers overflow")
    checks = [task.check_outputs(manifest, outputs, own_outputs)]
    checks += task.check_scores(scores, own_scores) if len(sample.rows) >= task.gate_rows else []
    return Variant(
        passed=all(passed for passed, _ in checks), reason="; ".join(text for _, text in checks), scores=own_scores
    )

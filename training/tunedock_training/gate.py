"""The release gate: an archive has to answer as the trained model does, and each faster variant nearly so."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from tunedock.errors import UserError
from tunedock.manifest import Manifest, Precision
from tunedock.release import GateResult, Variant
from tunedock_serving.engine.linears import has_kernels
from tunedock_serving.predictors import PREDICTORS, VARIANT_TOLERANCE, Classifier, Predictor
from tunedock_serving.predictors.base import Values, default_device
from tunedock_training.scoring import Sample
from tunedock_training.tasks.base import LEAST_ROWS, Scores

_LEAST_AGREEMENT = 0.99
_LEAST_COSINE = 0.99
_LARGEST_FALL = 0.005
_LARGEST_PERPLEXITY_RISE = 0.01
_LARGEST_LOG_PROBABILITY_GAP = 0.05


def judge_archive(predictor: Predictor, trained: Values, packaged: Values) -> GateResult:
    """Merging an adapter only reorders float32 sums, so a label can change only where two were tied."""
    gap = predictor.distance(trained, packaged)
    agreement = _agreement(predictor, trained, packaged) if isinstance(predictor, Classifier) else None
    if not gap <= predictor.tolerance:
        raise UserError(
            f"The archive does not answer as the trained model does: on {len(trained)} texts, their outputs differ by "
            f"up to {gap:.4g}, where the limit is {predictor.tolerance}. "
            "Nothing was written. If the model has an adapter, train it with `method: full`, which needs no merge."
        )
    return GateResult(rows=len(trained), label_agreement=agreement, largest_probability_gap=round(gap, 6))


def judge_variant(
    precision: Precision, folder: Path, manifest: Manifest, sample: Sample, scores: Scores, outputs: Values
) -> Variant:
    """Runs the model in `folder` in one precision, against its float32 `scores` and `outputs` on the same sample."""
    least = LEAST_ROWS[manifest.task]
    if len(sample) < least:
        return Variant(
            passed=False, reason=f"{len(sample)} texts are too few to tell; pass --data with {least} or more"
        )
    if precision == "int8" and not has_kernels(torch.int8):
        return Variant(passed=False, reason="scoring it takes an x86 processor with AVX2")
    predictor = PREDICTORS[manifest.task].load(folder, manifest, "cpu")
    predictor.accelerate(precision, "cpu" if precision == "int8" else default_device(), folder)
    if not (gap := predictor.probe_gap()) <= VARIANT_TOLERANCE * 3 / 4:
        return Variant(passed=False, reason=f"its answers to the probes are off by {gap:.3g}")
    own_scores, own_outputs = sample.run(predictor)
    if not np.isfinite(own_outputs).all():
        return Variant(passed=False, reason="its numbers overflow")
    fall = _score_change(scores, own_scores) if len(sample.rows) >= least else None
    checks = [_closeness(predictor, outputs, own_outputs), *filter(None, [fall])]
    return Variant(
        passed=all(passed for passed, _ in checks), reason="; ".join(text for _, text in checks), scores=own_scores
    )


def _agreement(classifier: Classifier, first: Values, second: Values) -> float:
    return float((classifier.decide(first) == classifier.decide(second)).all(axis=1).mean())


def _closeness(predictor: Predictor, exact: Values, outputs: Values) -> tuple[bool, str]:
    if isinstance(predictor, Classifier):
        agreement = _agreement(predictor, exact, outputs)
        return (
            agreement >= _LEAST_AGREEMENT,
            f"{agreement:.2%} of labels equal float32's ({_LEAST_AGREEMENT:.0%} needed)",
        )
    if predictor.manifest.task == "embedding":
        cosine = float(torch.cosine_similarity(torch.from_numpy(exact), torch.from_numpy(outputs)).min())
        return cosine >= _LEAST_COSINE, f"the lowest cosine with float32 is {cosine:.4f} ({_LEAST_COSINE} needed)"
    gap = float(np.abs(exact - outputs).mean())
    limit = _LARGEST_LOG_PROBABILITY_GAP
    return gap <= limit, f"a text's mean log-probability moves by {gap:.4f} on average ({limit} allowed)"


def _score_change(exact: Mapping[str, float], scores: Mapping[str, float]) -> tuple[bool, str] | None:
    if "perplexity" in exact:
        rise = scores["perplexity"] / exact["perplexity"] - 1
        return rise <= _LARGEST_PERPLEXITY_RISE, f"perplexity {rise:+.2%} ({_LARGEST_PERPLEXITY_RISE:+.0%} allowed)"
    changes = {
        name: scores[name] - exact[name] for name in ("accuracy", "macro_f1", "micro_f1", "spearman") if name in exact
    }
    if not changes:
        return None
    worst = min(changes, key=changes.__getitem__)
    text = f"{worst} {changes[worst] * 100:+.2f} points ({-_LARGEST_FALL * 100:+.1f} allowed)"
    return changes[worst] >= -_LARGEST_FALL - 1e-9, text

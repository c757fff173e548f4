"""Calibration, from the logits of held-out rows. Every estimate has a prior, since there may be only a handful."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.stats import t
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from tunedock.manifest import Confidence, Scope
from tunedock_serving.engine.linears import speed_up_linears
from tunedock_serving.predictors import Model
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.cosine_head import CosineHead
from tunedock_serving.predictors.decisions import DecisionRule
from tunedock_training.data.examples import LabelledRows
from tunedock_training.evidence.metrics import true_marks
from tunedock_training.evidence.thresholds import tune_thresholds
from tunedock_training.models.methods import without_peft
from tunedock_training.tasks.classification.heads import output_layer
from tunedock_training.tasks.classification.scoring import Answers

# The standard deviation of the logarithm of a temperature or an exponent, before any row is seen.
_PRIOR_SPREAD = 0.5
# With no rows that are out of scope, the chance of being in it is a half at this quantile of those that are.
_SCOPE_QUANTILE = 0.02
# How much its logit then rises with each standard deviation of those rows.
_SCOPE_STEEPNESS = 5
# Of a logit and of a cosine. Anything steeper would turn on the rounding of a faster precision.
_LEAST_SPREADS = (0.5, 0.02)


def calibrate(
    classifier: Model, rows: LabelledRows, evidence: Tensor, accuracy: float | None
) -> tuple[Answers, list[str]]:
    """Sets the classifier's temperature, thresholds and confidence. Gives its answers to `rows`, and any warnings."""
    multi_label = classifier.manifest.thresholds is not None
    truth = true_marks(rows, classifier.manifest.labels)
    inside = np.asarray(truth.any(axis=1) | multi_label)
    temperature = fit_temperature(
        evidence[torch.from_numpy(inside), :-1], torch.from_numpy(truth[inside]), multi_label=multi_label
    )
    apply_temperature(classifier, temperature)
    logits = evidence[:, :-1] / temperature
    evidence = torch.column_stack([logits, evidence[:, -1]])

    def answers(**facts: Any) -> Answers:
        classifier.update_manifest(**facts)
        return Answers.of(classifier.manifest, rows, DecisionRule(classifier.manifest).outputs(evidence).numpy())

    plain = answers(thresholds=tune_thresholds(truth, logits.sigmoid().numpy()) if multi_label else None)
    signs = torch.column_stack([logits.amax(1), evidence[:, -1]]).double().numpy()
    confidence = Confidence(
        scope=fit_scope(signs[truth.any(axis=1)], signs[~inside], by_cosine=classifier.head is not None),
        exponent=fit_exponent(plain.confidence, plain.right) if multi_label else 1,
    )
    found = answers(confidence=confidence)
    if accuracy is None:
        return found, []
    least = abstain_below(found.confidence, found.right, accuracy)
    warning = (
        f"The {len(rows)} held-out rows do not show an accuracy of {accuracy:g} at any threshold, so answers with "
        f"a confidence below {accuracy:g} are abstained. Add rows, or lower abstain.accuracy."
    )
    confidence = confidence.model_copy(update={"abstain_below": accuracy if least is None else least})
    return answers(confidence=confidence), [warning] * (least is None)


def fit_temperature(logits: Tensor, truth: Tensor, *, multi_label: bool) -> float:
    loss = binary_cross_entropy_with_logits if multi_label else cross_entropy
    return _most_likely(lambda temperature: float(loss(logits / temperature, truth.float(), reduction="sum")))


@torch.no_grad()
def apply_temperature(classifier: Model, temperature: float) -> None:
    """In the weights themselves, so that transformers gives the same scores for a model with its own head."""
    layer = (
        classifier.head if isinstance(classifier.head, CosineHead) else output_layer(without_peft(classifier.module))
    )
    for values in (layer.scale if isinstance(layer, CosineHead) else layer.weight, layer.bias):
        if values is not None:
            values /= temperature
    # Packed copies of the weights were made when they were loaded.
    speed_up_linears(layer)


def fit_scope(inside: NDArray[np.float64], outside: NDArray[np.float64], *, by_cosine: bool) -> Scope | None:
    """Each row is a text's highest logit and its nearness. `outside` are those that fit no label, and may be none."""
    if not len(inside):
        return None
    centre, spread = inside.mean(axis=0), np.maximum(inside.std(axis=0), _LEAST_SPREADS)
    inside, outside = (np.column_stack([(each - centre) / spread, np.ones(len(each))]) for each in (inside, outside))
    # A handful of rows shows neither how low the lowest go, nor how much they vary.
    edge = min(np.quantile(inside[:, int(by_cosine)], _SCOPE_QUANTILE), t.ppf(_SCOPE_QUANTILE, len(inside)))
    weights = usual = np.array([not by_cosine, by_cosine, -edge]) * _SCOPE_STEEPNESS
    if len(outside):

        def loss(tried: NDArray[np.float64]) -> float:
            misses = np.logaddexp(0, -inside @ tried).sum() + np.logaddexp(0, outside @ tried).sum()
            return float(misses + (((tried - usual) / _SCOPE_STEEPNESS) ** 2).sum() / 2)

        weights = minimize(loss, usual).x
    logit, cosine = weights[:2] / spread
    return Scope(logit=logit, cosine=cosine, bias=weights[2] - centre @ [logit, cosine])


def fit_exponent(chances: Values, right: NDArray[np.bool_]) -> float:
    def loss(exponent: float) -> float:
        confidence = (chances.astype(np.float64) ** exponent).clip(0.005, 0.995)
        return float(-np.log(np.where(right, confidence, 1 - confidence)).sum())

    return _most_likely(loss)


def abstain_below(confidence: Values, right: NDArray[np.bool_], accuracy: float) -> float | None:
    """The lowest threshold above which answers reach `accuracy` with a standard error to spare, if there is one."""
    order = np.argsort(-confidence, kind="stable")
    above = confidence[order].astype(np.float64)
    below, rows = np.append(above[1:], -above[-1]), np.arange(1, len(order) + 1)
    share = np.cumsum(right[order]) / rows
    # The lower end of Wilson's interval.
    least = (share + 0.5 / rows - np.sqrt(share * (1 - share) / rows + 0.25 / rows**2)) / (1 + 1 / rows)
    reached = np.flatnonzero((least >= accuracy) & (above > below))
    if not len(reached):
        return None
    # If every held-out row is answered, nothing is known of answers with less confidence than theirs.
    last = reached[-1]
    return float((above[last] + below[last]) / 2 if last + 1 < len(order) else above[last] * 0.99)


def _most_likely(loss: Callable[[float], float]) -> float:
    found = minimize_scalar(lambda log: loss(np.exp(log)) + (log / _PRIOR_SPREAD) ** 2 / 2, bounds=(-3, 3))
    return float(np.exp(found.x))

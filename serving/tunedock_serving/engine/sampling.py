"""Choosing the next token from its logits."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tunedock_serving.engine.output import Logprobs
from tunedock_serving.engine.prefix_cache import Ids
from tunedock_serving.engine.sampling_params import SamplingParams
from tunedock_serving.protocol import RequestError

if TYPE_CHECKING:
    from tunedock_serving.structured.constraint import Constraint

_GREEDY_BELOW = 1e-4


class Sampler:
    def __init__(self, params: SamplingParams, processors: Any) -> None:
        self.params, self._processors, self._random = params, processors, torch.Generator()
        self._random.seed() if params.seed is None else self._random.manual_seed(params.seed % 2**64)
        self._biased, self._biases = list(params.logit_bias), list(params.logit_bias.values())

    def choose(self, logits: Tensor, ids: Ids, generated: int, constraint: Constraint | None) -> int:
        """`ids` ends with the `generated` tokens of the answer so far."""
        params, scores = self.params, logits.numpy()
        if not math.isfinite(scores.max()):
            raise RequestError(500, "The model's numbers overflowed.")
        if self._biased or params.frequency_penalty or params.presence_penalty or self._processors:
            scores = self._adjusted(scores.copy(), ids, generated)
        if constraint:
            if params.temperature < _GREEDY_BELOW and constraint.admitted([best := int(scores.argmax())]):
                return best
            allowed = constraint.mask(len(scores))
            # A processor may have ruled out all that the grammar allows.
            scores = np.where(allowed, np.maximum(scores, -1e4), -np.inf)
        return choose_token(torch.from_numpy(scores), params.temperature, params.top_p, self._random, params.top_k)

    def _adjusted(self, scores: Any, ids: Ids, generated: int) -> Any:
        scores[self._biased] += self._biases
        if self._processors:
            scores = self._processors(torch.tensor(ids)[None], torch.from_numpy(scores)[None])[0].numpy()
        written, counts = np.unique(ids[len(ids) - generated :], return_counts=True)
        scores[written] -= self.params.frequency_penalty * counts + self.params.presence_penalty
        return scores

    def logprobs(self, logits: Tensor | None, token: int) -> Logprobs | None:
        if logits is None or self.params.logprobs is None:
            return None
        scores = logits.log_softmax(0)
        values, tokens = scores.topk(min(self.params.logprobs, len(scores)))
        return Logprobs(float(scores[token]), list(zip(tokens.tolist(), values.tolist(), strict=True)))


def choose_token(logits: Tensor, temperature: float, top_p: float, random: torch.Generator, top_k: int = 0) -> int:
    best = int(logits.numpy().argmax())
    if temperature < _GREEDY_BELOW:
        return best
    if 0 < top_k < len(logits):
        logits = logits.masked_fill(logits < logits.topk(top_k).values[-1], -math.inf)
    probabilities = (logits / temperature).softmax(0)
    # Rarer tokens than these cannot be in the nucleus, and sorting a whole vocabulary would take milliseconds.
    least = max(min((1 - top_p) / len(probabilities), float(probabilities[best])), 1e-30)
    tokens = (probabilities >= least).nonzero()[:, 0]
    probabilities = probabilities[tokens]
    if top_p < 1:
        probabilities, order = probabilities.sort(descending=True, stable=True)
        kept = int(torch.searchsorted(probabilities.cumsum(0), top_p)) + 1
        probabilities, tokens = probabilities[:kept], tokens[order]
    totals = probabilities.cumsum(0)
    at = int(torch.searchsorted(totals, torch.rand((), generator=random) * totals[-1], right=True))
    return int(tokens[min(at, len(totals) - 1)])

"""Choosing the next token from its logits."""

import torch
from torch import Tensor


class Sampler:
    def __init__(self, temperature: float = 0, top_p: float = 1, seed: int | None = None) -> None:
        self._temperature, self._top_p, self._random = temperature, top_p, torch.Generator()
        self._random.seed() if seed is None else self._random.manual_seed(seed % 2**64)

    def __call__(self, logits: Tensor) -> int:
        return choose_token(logits, self._temperature, self._top_p, self._random)


def choose_token(logits: Tensor, temperature: float, top_p: float, random: torch.Generator) -> int:
    best = int(logits.numpy().argmax())
    if temperature < 1e-4:
        return best
    probabilities = (logits / temperature).softmax(0)
    tokens = None
    if top_p < 1:
        # Rarer tokens than these cannot be in the nucleus, and sorting a whole vocabulary would take milliseconds.
        likely = (probabilities >= min((1 - top_p) / len(probabilities), float(probabilities[best]))).nonzero()[:, 0]
        probabilities, order = probabilities[likely].sort(descending=True, stable=True)
        kept = int(torch.searchsorted(probabilities.cumsum(0), top_p)) + 1
        probabilities, tokens = probabilities[:kept], likely[order]
    totals = probabilities.cumsum(0)
    at = min(
        int(torch.searchsorted(totals, torch.rand((), generator=random) * totals[-1], right=True)), len(totals) - 1
    )
    return at if tokens is None else int(tokens[at])

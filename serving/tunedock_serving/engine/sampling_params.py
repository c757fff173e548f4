"""How tokens are chosen, as either engine is told it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class SamplingParams:
    temperature: float = 0
    top_p: float = 1
    top_k: int = 0
    """0 is no limit."""
    seed: int | None = None
    frequency_penalty: float = 0
    presence_penalty: float = 0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    logprobs: int | None = None
    """If set, each token comes with its log-probability and those of this many of the likeliest."""
    processors: Mapping[str, Any] = field(default_factory=dict)
    """The keys of a generation config, such as `repetition_penalty`."""

"""One request to the scheduler: its tokens, its KV cache, and when it is finished."""

import time

import numpy as np
from torch import Tensor

from tunedock_serving.engine.drafting import Drafter
from tunedock_serving.engine.kv_cache import KVCache, in_blocks
from tunedock_serving.engine.output import Output
from tunedock_serving.engine.prefix_cache import Ids
from tunedock_serving.engine.sampling import Sampler
from tunedock_serving.protocol import Result

# A longer run of forced tokens is computed in chunks, as a prompt is.
_MOST_DECODED_AT_ONCE = 32


class Request:
    def __init__(self, output: Output, sampler: Sampler, drafter: Drafter) -> None:
        self.kv_cache, self.output = KVCache(len(output.prompt)), output
        self.waiting_since: float | None = time.monotonic()
        """None from its first step on."""
        self.draft: list[int] = []
        """Guesses at the next tokens, which its next pass verifies."""
        self._ids, self._sampler, self._drafter = (
            np.zeros(len(output.prompt) + output.max_tokens, int),
            sampler,
            drafter,
        )
        self._ids[: len(output.prompt)] = output.prompt
        self._forced: list[int] = []

    @property
    def ids(self) -> Ids:
        return self._ids[: len(self.output.prompt) + self.output.count]

    @property
    def pending(self) -> int:
        """How many of its tokens are not in its cache yet."""
        return len(self.output.prompt) + self.output.count - self.kv_cache.length

    @property
    def is_prefilling(self) -> bool:
        return self.pending > (_MOST_DECODED_AT_ONCE if self.output.count else 1)

    @property
    def cache_tokens(self) -> int:
        """The room that it needs for its next step."""
        return in_blocks(len(self.ids))

    def preempt(self) -> None:
        """Frees its cache, which a prefill of the prompt and the answer so far will compute again."""
        self.kv_cache = KVCache(len(self.ids))

    def make_draft(self, most: int) -> None:
        """It takes no more room than the request has."""
        most = min(most, min(self.cache_tokens, len(self._ids) - 1) - len(self.ids))
        self.draft = self._forced[:most] or (self._drafter.propose(self.ids, most) if self.output.count else [])
        if self.draft and (constraint := self.output.constraint):
            del self.draft[constraint.admitted(self.draft) :]

    def advance(self, logits: Tensor) -> list[Result]:
        """From the logits after its last token and each drafted one: a delta for every token that is now known."""
        draft, self.draft = self.draft, []
        deltas, accepted = [self._add(logits[0])], 0
        while accepted < len(draft) and self.ids[-1] == draft[accepted] and "finish_reason" not in deltas[-1]:
            accepted += 1
            deltas.append(self._add(logits[accepted]))
        if draft:
            self._drafter.learn(accepted)
            self.kv_cache.length -= len(draft) - accepted
        # A forced token needs no logits, unless they are to be reported.
        while self._forced and self._sampler.params.logprobs is None and "finish_reason" not in deltas[-1]:
            deltas.append(self._add(None))
        return deltas

    def _add(self, logits: Tensor | None) -> Result:
        constraint = self.output.constraint
        if constraint and not self.output.count:
            self._forced = constraint.forced()
        if self._forced:
            token = self._forced.pop(0)
        else:
            assert logits is not None
            token = self._sampler.choose(logits, self.ids, self.output.count, constraint)
        self._ids[len(self.ids)] = token
        delta = self.output.add(token, self._sampler.logprobs(logits, token))
        if constraint and not self._forced and "finish_reason" not in delta:
            self._forced = [min(self.output.end_ids)] if constraint.is_complete else constraint.forced()
        return delta

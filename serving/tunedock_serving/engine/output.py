"""An answer's tokens as the deltas that a caller gets, and when it ends. Both engines use this."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tunedock_serving.engine.detokenizer import Detokenizer
from tunedock_serving.protocol import Result, add_delta
from tunedock_serving.structured.parser import AnswerParser

if TYPE_CHECKING:
    from tunedock_serving.structured.constraint import Constraint


class Logprobs(NamedTuple):
    """The model's own, before any grammar, bias, penalty or temperature."""

    chosen: float
    likeliest: Sequence[tuple[int, float]]


class Output:
    def __init__(
        self,
        prompt: list[int],
        max_tokens: int,
        end_ids: Collection[int],
        detokenizer: Detokenizer,
        parser: AnswerParser,
        constraint: Constraint | None,
    ) -> None:
        self.prompt, self.max_tokens, self.end_ids, self.constraint = prompt, max_tokens, end_ids, constraint
        self._detokenizer, self._parser = detokenizer, parser
        self.count = 0

    def add(self, token: int, logprobs: Logprobs | None = None) -> Result:
        """What is now certain, and in the end why the answer ended and the usage. Raises if it breaks the grammar."""
        self.count += 1
        if self.constraint and not (token in self.end_ids and self.constraint.is_complete):
            self.constraint.consume(token)
        if token in self.end_ids:
            return self.finish({"text": ""}, "tool_calls" if self._parser.calls else "stop")
        delta = self._parser.feed(self._detokenizer.step(token))
        if logprobs:
            top = [self._detokenizer.describe(*each) for each in logprobs.likeliest]
            delta["logprobs"] = [self._detokenizer.describe(token, logprobs.chosen) | {"top_logprobs": top}]
        if self._parser.is_stopped:
            return self.finish(delta, "stop")
        return delta if self.count < self.max_tokens else self.finish(delta, "length")

    def finish(self, delta: Result, reason: str) -> Result:
        add_delta(delta, self._parser.flush())
        return delta | {"finish_reason": reason, "prompt_tokens": len(self.prompt), "completion_tokens": self.count}

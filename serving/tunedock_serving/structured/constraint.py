"""Holding one answer to a grammar. Grammars compile in other threads, so that a costly one holds up nobody."""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property, lru_cache
from typing import Any

import llguidance.hf
import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from numpy.typing import NDArray

from tunedock_serving.protocol import RequestError
from tunedock_serving.structured.grammar import AnswerShape, build_grammar
from tunedock_serving.structured.schemas import LIMITS, refusal

COMPILE_SECONDS = 2
_KEPT_GRAMMARS, _THREADS = 16, 4


class Grammars:
    def __init__(self, tokenizer: Any, end_ids: set[int]) -> None:
        self._tokenizer, self._end_ids = tokenizer, end_ids
        self._threads = ThreadPoolExecutor(_THREADS)
        self._compiled = lru_cache(_KEPT_GRAMMARS)(self._compile)

    @cached_property
    def vocabulary(self) -> LLTokenizer | None:
        """None for a tokenizer whose tokens are not runs of bytes."""
        try:
            return llguidance.hf.from_tokenizer(self._tokenizer, eos_token=sorted(self._end_ids))
        except ValueError:
            return None

    @cached_property
    def _special_ids(self) -> dict[str, int]:
        added = self._tokenizer.added_tokens_decoder.items()
        return {each.content: at for at, each in added if self.vocabulary and self.vocabulary.is_special_token(at)}

    def constrain(self, shape: AnswerShape) -> Constraint:
        if self.vocabulary is None:
            raise RequestError(400, "No grammar can follow this model's tokenizer. Leave out schemas and tools.")
        grammar = build_grammar(shape, self._special_ids)
        return Constraint(grammar, self._compiled(grammar), self.vocabulary.vocab_size)

    def _compile(self, grammar: str) -> Future[LLMatcher]:
        assert self.vocabulary
        return self._threads.submit(LLMatcher, self.vocabulary, grammar, log_level=0, limits=LLParserLimits(**LIMITS))


class Constraint:
    def __init__(self, grammar: str, compiling: Future[LLMatcher], vocabulary_size: int) -> None:
        self.grammar, self._compiling, self._size = grammar, compiling, vocabulary_size
        self._deadline = time.monotonic() + COMPILE_SECONDS

    def is_ready(self, seconds: float = 0) -> bool:
        """It waits that long at most, and raises for a grammar that cannot be used."""
        if not self._compiling.done() and not wait([self._compiling], seconds).done:
            if time.monotonic() < self._deadline:
                return False
            raise refusal(f"it did not compile in {COMPILE_SECONDS} seconds")
        self._check()
        return True

    @cached_property
    def _matcher(self) -> LLMatcher:
        return self._compiling.result().deep_copy()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise refusal(self._matcher.get_error())

    def forced(self) -> list[int]:
        """The tokens that have to come next."""
        return self._matcher.compute_ff_tokens()

    @property
    def is_complete(self) -> bool:
        """Whether only the end token can come next."""
        return self._matcher.is_stopped() and self._matcher.is_accepting()

    def admitted(self, tokens: list[int]) -> int:
        """How many of them could come next. It is far cheaper than a mask."""
        known = next((at for at, token in enumerate(tokens) if token >= self._size), len(tokens))
        return self._matcher.validate_tokens(tokens[:known])

    def mask(self, size: int) -> NDArray[np.bool_]:
        """Of the tokens that could come next. A model may have more logits than its tokenizer has tokens."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=size, bitorder="little").view(np.bool_)

    def consume(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

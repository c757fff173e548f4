"""From a request's text to its tokens and its limits. Both engines use this."""

from collections.abc import Sequence
from typing import Any, cast

from tunedock.manifest import Generation, Manifest
from tunedock_serving.engine.detokenizer import Detokenizer
from tunedock_serving.engine.output import Output
from tunedock_serving.predictors.chat import Chat
from tunedock_serving.predictors.prompts import PromptEncoder
from tunedock_serving.protocol import DEFAULT_NEW_TOKENS, RequestError

_SCORED_TOKENS = 256


class Intake:
    def __init__(self, tokenizer: Any, manifest: Manifest, generation_config: Any) -> None:
        self._tokenizer, self._window = tokenizer, manifest.max_length
        self._settings = cast(Generation, manifest.generation)
        self.prompts = PromptEncoder(tokenizer, self._settings)
        configured = generation_config.eos_token_id
        named = [tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
        self.end_ids: set[int] = {each for each in named if each is not None}
        """The tokens at which an answer stops."""

    def scored_ids(self, ids: list[int]) -> list[int]:
        """From a text's tokens to those on which probes and the gate compare models."""
        end = self._tokenizer.eos_token_id or 0
        return [*(ids or [end]), end][: min(_SCORED_TOKENS, self._window)]

    def open(
        self,
        cache_tokens: int,
        *,
        input: str | None = None,
        prompt: str = "",
        messages: Chat = (),
        max_tokens: int | None = None,
        stop: Sequence[str] = (),
        **sampling: Any,
    ) -> tuple[Output, dict[str, Any]]:
        """For a bare `input`, a `prompt` that is continued as it is, or a chat. It passes on the other settings."""
        prompts = self.prompts
        ids = (
            prompts.prompt_ids(input) if input else prompts.chat_ids(messages) if messages else prompts.text_ids(prompt)
        )
        if not 0 < len(ids) < self._window:
            raise RequestError(
                400,
                f"The prompt has {len(ids)} tokens, and the model's context window takes from 1 to "
                f"{self._window - 1}. Shorten it.",
            )
        if (room := min(self._window, cache_tokens) - len(ids)) < 1:
            raise RequestError(
                400,
                f"The prompt has {len(ids)} tokens, and this server's memory holds {cache_tokens}. "
                "Shorten it, or give the server more memory.",
            )
        start = self._settings.answer_start or "" if messages or (input and self._settings.chat) else ""
        detokenizer = Detokenizer(self._tokenizer, ids, stop, spaces=len(start) - len(start.rstrip(" ")))
        return Output(ids, min(room, max_tokens or DEFAULT_NEW_TOKENS), self.end_ids, detokenizer), sampling

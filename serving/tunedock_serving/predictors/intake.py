"""From a request's text to its tokens, its limits and its grammar, with the model's defaults. Both engines use this."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from tunedock.manifest import Generation, Manifest
from tunedock_serving.engine.detokenizer import DECODED_CONTEXT, Detokenizer
from tunedock_serving.engine.output import Output
from tunedock_serving.engine.sampling_params import SamplingParams
from tunedock_serving.predictors.chat import Chat
from tunedock_serving.predictors.prompts import PromptEncoder
from tunedock_serving.protocol import DEFAULT_NEW_TOKENS, RequestError
from tunedock_serving.structured.grammar import END_THINK, THINK, AnswerShape, Calls
from tunedock_serving.structured.parser import AnswerParser
from tunedock_serving.structured.schemas import Schema
from tunedock_serving.structured.tool_calls import ToolPlaces

if TYPE_CHECKING:
    from tunedock_serving.structured.constraint import Grammars

_SCORED_TOKENS = 256


class Intake:
    def __init__(self, tokenizer: Any, manifest: Manifest, generation_config: Any, logits: int) -> None:
        self._tokenizer, self._manifest, self._vocabulary_size = tokenizer, manifest, min(logits, len(tokenizer))
        self._settings = cast(Generation, manifest.generation)
        self.prompts = PromptEncoder(tokenizer, self._settings)
        configured = generation_config.eos_token_id
        named = [tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
        self.end_ids: set[int] = {each for each in named if each is not None}
        """The tokens at which an answer stops."""

    @cached_property
    def grammars(self) -> Grammars:
        # `make check-gpu` has to run without llguidance.
        from tunedock_serving.structured.constraint import Grammars

        return Grammars(self._tokenizer, self.end_ids)

    @cached_property
    def tool_places(self) -> ToolPlaces:
        ends = [self._tokenizer.decode([each]) for each in self.end_ids]
        return ToolPlaces(self.prompts.template, self._settings.answer_start, list(filter(None, ends)))

    def scored_ids(self, ids: list[int]) -> list[int]:
        """From a text's tokens to those on which probes and the gate compare models."""
        end = self._tokenizer.eos_token_id or 0
        return [*(ids or [end]), end][: min(_SCORED_TOKENS, self._manifest.max_length)]

    def open(
        self,
        cache_tokens: int,
        *,
        input: str | None = None,
        prompt: str = "",
        messages: Chat = (),
        max_tokens: int | None = None,
        stop: Sequence[str] = (),
        schema: Schema | bool = True,
        tool_choice: Mapping[str, Any] | None = None,
        splits_reasoning: bool = False,
        **sampling: Any,
    ) -> tuple[Output, SamplingParams]:
        """The arguments after the first are the keys of a `GenerationRequest`."""
        ids = self._prompt_ids(input, prompt, messages)
        room = self._room(ids, cache_tokens)
        is_chat = bool(messages or (input and self._settings.chat))
        shape = self._shape(ids, schema if input or messages else schema is not True and schema, messages, tool_choice)
        splits_reasoning |= not shape.is_free
        start = self._settings.answer_start or "" if is_chat else ""
        written = THINK + END_THINK + ("".join(filter(None, shape.calls.form)) if shape.calls else "")
        markers = {at: text for at, text in self._special_tokens.items() if splits_reasoning and text in written}
        params = self._params(**sampling)
        vocabulary = None if params.logprobs is None else self.grammars.vocabulary
        output = Output(
            ids,
            min(room, max_tokens or DEFAULT_NEW_TOKENS),
            self.end_ids,
            Detokenizer(self._tokenizer, ids, markers, len(start) - len(start.rstrip(" ")), vocabulary),
            AnswerParser(shape, stop, splits_reasoning=splits_reasoning),
            None if shape.is_free else self.grammars.constrain(shape),
        )
        return output, params

    @cached_property
    def _special_tokens(self) -> dict[int, str]:
        return {at: each.content for at, each in self._tokenizer.added_tokens_decoder.items() if each.special}

    def _prompt_ids(self, text: str | None, prompt: str, messages: Chat) -> list[int]:
        if not messages:
            return self.prompts.prompt_ids(text) if text else self.prompts.text_ids(prompt)
        if self._tokenizer.chat_template:
            return self.prompts.chat_ids(self.tool_places.fitted(messages))
        if "tools" in messages[0]:
            raise RequestError(400, "This model has no chat template, and so takes no tools. Leave them out.")
        return self.prompts.chat_ids(messages)

    def _room(self, ids: list[int], cache_tokens: int) -> int:
        if not 0 < len(ids) < (window := self._manifest.max_length):
            raise RequestError(
                400,
                f"The prompt has {len(ids)} tokens, and the model's context window takes from 1 to "
                f"{window - 1}. Shorten it.",
            )
        if len(ids) >= cache_tokens:
            raise RequestError(
                400,
                f"The prompt has {len(ids)} tokens, and this server's memory holds {cache_tokens}. "
                "Shorten it, or give the server more memory.",
            )
        return min(window, cache_tokens) - len(ids)

    def _shape(
        self, ids: list[int], schema: Schema | bool, messages: Chat, choice: Mapping[str, Any] | None
    ) -> AnswerShape:
        settings, shape = self._settings, AnswerShape()
        ending = self._tokenizer.decode(ids[-2 * DECODED_CONTEXT :]).rstrip()
        is_reasoner = settings.answer_start is None and THINK in str(self._tokenizer.chat_template)
        if ending.endswith(THINK) or ((settings.thinks or is_reasoner) and not ending.endswith(END_THINK)):
            shape = AnswerShape("open" if ending.endswith(THINK) else "possible")
        if choice is not None:
            functions = [each["function"] for each in messages[0]["tools"]]
            named = [each for each in functions if choice.get("name") in (None, each["name"])]
            shape = replace(shape, calls=Calls(self.tool_places.form, named, choice["required"], choice["parallel"]))
        own = settings.answer_schema
        asked = own if schema is True else None if schema is False else schema
        return replace(shape, schema=asked, spaced=asked == own)

    def _params(
        self,
        usual_temperature: float = 0,
        logit_bias: Mapping[Any, float] = {},
        repetition_penalty: float | None = None,
        **asked: Any,
    ) -> SamplingParams:
        biases = {int(token): bias for token, bias in logit_bias.items()}
        if not all(0 <= token < self._vocabulary_size for token in biases):
            raise RequestError(
                400, f"logit_bias takes this model's token ids, which end at {self._vocabulary_size - 1}."
            )
        layout = self._manifest.layout
        defaults: dict[str, Any] = {
            "temperature": usual_temperature if (layout.answer, layout.messages) == (None, None) else 0
        }
        defaults |= self._settings.sampling.model_dump(exclude_none=True)
        penalty = {} if repetition_penalty is None else {"repetition_penalty": repetition_penalty}
        processors = self._settings.logits_processors | penalty
        return SamplingParams(**defaults | asked, logit_bias=biases, processors=processors)

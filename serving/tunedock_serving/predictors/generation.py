"""A text in answer to each prompt."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from tunedock.errors import UserError
from tunedock.manifest import Generation, Manifest, Precision
from tunedock_serving.archive import BASE_FOLDER
from tunedock_serving.engine.decoder import Context, Decoder, attention_window
from tunedock_serving.engine.grouping import group_by_length
from tunedock_serving.engine.linears import has_kernels, speed_up_linears
from tunedock_serving.engine.scheduler import Scheduler
from tunedock_serving.engine.writing import Writing
from tunedock_serving.predictors.adapters import apply_adapter
from tunedock_serving.predictors.base import PROBE_TEXTS, Outputs, Predictor
from tunedock_serving.predictors.chat import Chat, ChatTemplate
from tunedock_serving.predictors.loading import load_tokenizer, load_weights, require_all
from tunedock_serving.predictors.logits import build_processors
from tunedock_serving.protocol import DEFAULT_NEW_TOKENS, RequestError, Result, add_piece

_SCORED_TOKENS = 256
_PASS_TOKENS, _SPARE_PADDING = 512, 16
_AT_ONCE = 32
_PAST_WINDOW = 64
# Devices round the same weights to four bits in slightly different ways.
_FOUR_BIT_TOLERANCE = 0.05


class Generator(Predictor):
    model_class = AutoModelForCausalLM

    def __init__(self, model: Any, tokenizer: Any, manifest: Manifest, device: str | None = None) -> None:
        quantized = getattr(model, "is_loaded_in_4bit", False)
        super().__init__(model, tokenizer, manifest, str(model.device) if quantized else device)
        if self.settings.four_bit:
            self.tolerance = _FOUR_BIT_TOLERANCE

    @property
    def settings(self) -> Generation:
        return cast(Generation, self.manifest.generation)

    @classmethod
    def load(cls, folder: Path, manifest: Manifest, device: str | None = None, weights: Path | None = None) -> Self:
        if manifest.base_digest is not None:
            weights = folder.with_name(BASE_FOLDER)
        four_bit = weights is not None and cast(Generation, manifest.generation).four_bit
        model, absent = load_weights(cls.model_class, weights or folder, four_bit)
        require_all(absent, weights or folder)
        if manifest.base_digest is not None:
            apply_adapter(model, folder)
        return cls(model, load_tokenizer(folder), manifest, device)

    @property
    def end_ids(self) -> set[int]:
        """The tokens at which an answer stops."""
        configured = self.model.generation_config.eos_token_id
        named = [self.tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
        return {each for each in named if each is not None}

    def text_ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text)["input_ids"])

    def prompt_ids(self, text: str) -> list[int]:
        """A bare input, in the form that the model was trained to answer."""
        if self.settings.chat:
            return self.chat_ids([{"role": "user", "content": text}])
        return self.text_ids(text + self.settings.prompt_suffix)

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer, thinks=self.settings.thinks)

    def chat_ids(self, messages: Chat) -> list[int]:
        if not self.tokenizer.chat_template:
            if [message["role"] for message in messages] == ["user"]:
                return self.text_ids(messages[0]["content"] + self.settings.prompt_suffix)
            raise RequestError(400, "This model has no chat template. Send one user message, or use /v1/completions.")
        text = self.template.prompt(messages) + (self.settings.answer_start or "").rstrip(" ")
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def run(self, texts: Sequence[str]) -> Outputs:
        """For each text, as means over its tokens: their log-probability, the best one's, and the entropy."""
        return self._scored(texts, Decoder(self.model).read)

    def run_reference(self, texts: Sequence[str]) -> Outputs:
        return self._scored(texts, self._forward)

    def _forward(self, texts: Sequence[Sequence[int]]) -> Sequence[torch.Tensor]:
        # No token sees the padding after it, so no mask is needed.
        batch = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids in texts], batch_first=True)
        logits = self.model(input_ids=batch.to(self.device)).logits
        return [each[: len(ids)] for each, ids in zip(logits, texts, strict=True)]

    @torch.inference_mode()
    def _scored(self, texts: Sequence[str], read: Callable[[list[list[int]]], Sequence[torch.Tensor]]) -> Outputs:
        limit, end = min(_SCORED_TOKENS, self.manifest.max_length), self.tokenizer.eos_token_id or 0
        encoded = [self.text_ids(text) for text in texts]
        scored = [[*(ids or [end]), end][:limit] for ids in encoded]
        rows = np.zeros((len(texts), 3), np.float32)
        for group in group_by_length(list(map(len, scored)), _PASS_TOKENS, _SPARE_PADDING):
            for at, logits in zip(group, read([scored[at][:-1] for at in group]), strict=True):
                scores = logits.float().log_softmax(-1)
                following = torch.tensor(scored[at][1:], device=scores.device)[:, None]
                figures = scores.gather(1, following), scores.amax(1), -(scores.exp() * scores).nansum(1)
                rows[at] = [float(figure.mean()) for figure in figures]
        return Outputs(rows, [len(ids) > limit for ids in encoded], list(map(len, encoded)))

    @torch.inference_mode()
    def check_long_texts(self) -> None:
        """Probes are shorter than any sliding window, so this reads past the model's own as a prompt would be read."""
        window = attention_window(self.model.config)
        if not window or window + _PAST_WINDOW > self.manifest.max_length:
            return
        ids = list(islice(cycle(self.text_ids(" ".join(PROBE_TEXTS))), window + _PAST_WINDOW))
        decoder, context = Decoder(self.model), Context(len(ids))
        for part in [*(ids[:-1][at : at + _PASS_TOKENS] for at in range(0, len(ids) - 1, _PASS_TOKENS)), ids[-1:]]:
            served = decoder.advance([(context, part)])[0]
        plain = self.model(input_ids=torch.tensor([ids], device=self.device), logits_to_keep=1).logits[0, -1]
        if not (gap := float((served.softmax(0) - plain.softmax(0)).abs().sum())) <= 10 * self.tolerance:
            raise UserError(
                f"Past {window} tokens, the engine does not answer as {self.manifest.base_model} does: probabilities "
                f"differ by {gap:.3g}. Nothing was written. Choose a model of another architecture."
            )

    @cached_property
    def scheduler(self) -> Scheduler:
        return Scheduler(self.model)

    def begin(
        self,
        *,
        input: str | None = None,
        prompt: str = "",
        messages: Chat = (),
        max_tokens: int | None = None,
        **sampling: Any,
    ) -> Writing:
        """An answer to a bare `input`, a `prompt` that is continued as it is, or a chat."""
        ids = self.prompt_ids(input) if input else self.chat_ids(messages) if messages else self.text_ids(prompt)
        room = self.manifest.max_length - len(ids)
        if not ids or room < 1:
            raise RequestError(
                400,
                f"The prompt has {len(ids)} tokens, and the model's context window takes from 1 to "
                f"{self.manifest.max_length - 1}. Shorten it.",
            )
        start = self.settings.answer_start or "" if messages or (input and self.settings.chat) else ""
        return Writing(
            *(ids, min(room, max_tokens or DEFAULT_NEW_TOKENS), self.tokenizer, self.end_ids),
            processors=build_processors(self.settings.logits_processors, len(ids), self.end_ids),
            spaces=len(start) - len(start.rstrip(" ")),
            **sampling,
        )

    def predict(self, texts: Sequence[str | Chat], **options: Any) -> list[Result]:
        results: list[Result] = [{"text": ""} for _ in texts]
        scheduler, waiting = self.scheduler, list(enumerate(texts))[::-1]
        scheduler.writings.clear()
        while waiting or scheduler.writings:
            while waiting and len(scheduler.writings) < _AT_ONCE:
                at, text = waiting.pop()
                try:
                    asked: Any = {"input" if isinstance(text, str) else "messages": text}
                    scheduler.writings[at] = self.begin(**asked, **options)
                except RequestError as error:
                    results[at] |= error.as_result()
            for at, piece in scheduler.step().items():
                add_piece(results[at], piece)
        return results

    def variants(self) -> list[Precision]:
        return ["bfloat16", "float16"]

    def accelerate(self, precision: Precision, device: str, folder: Path) -> None:
        dtype = getattr(torch, precision)
        self.device, self.precision = torch.device(device), precision
        # Buffers, such as the frequencies of rotary positions, need all of their bits.
        for weight in self.model.parameters():
            if weight.is_floating_point():
                weight.data = weight.data.to(dtype)
        for module in self.model.modules():
            if hasattr(module, "compute_dtype"):
                module.compute_dtype = dtype
        self.model.to(device)
        if self.device.type == "cpu" and has_kernels(torch.float32):
            speed_up_linears(self.model)

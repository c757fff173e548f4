"""A text in answer to each prompt."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from tunedock.errors import UserError
from tunedock.manifest import Generation, Manifest, Precision
from tunedock.release import GeneratorFacts
from tunedock_serving.archive import BASE_FOLDER
from tunedock_serving.engine.decoder import Decoder, attention_window
from tunedock_serving.engine.detokenizer import Detokenizer
from tunedock_serving.engine.grouping import group_by_length
from tunedock_serving.engine.kv_cache import KVCache, head_counts, values_per_token
from tunedock_serving.engine.linears import has_kernels, speed_up_linears
from tunedock_serving.engine.request import Request
from tunedock_serving.engine.sampling import Sampler
from tunedock_serving.engine.scheduler import Scheduler
from tunedock_serving.engine.stored_weights import is_large, streamed_bytes
from tunedock_serving.limits import Limits
from tunedock_serving.patches import set_4bit_compute_dtype
from tunedock_serving.predictors.adapters import apply_adapter, merge_adapter
from tunedock_serving.predictors.base import PROBE_TEXTS, FastPath, Outputs, Predictor
from tunedock_serving.predictors.chat import Chat
from tunedock_serving.predictors.loading import load_tokenizer, require_all
from tunedock_serving.predictors.logits import build_processors
from tunedock_serving.predictors.model import Model
from tunedock_serving.predictors.prompts import PromptEncoder
from tunedock_serving.predictors.storage import load_causal_lm, precision_name, stored_dtype
from tunedock_serving.protocol import DEFAULT_NEW_TOKENS, RequestError, Result, add_delta
from tunedock_serving.vllm.choice import objection

_SCORED_TOKENS = 256
_PASS_TOKENS, _SPARE_PADDING = 512, 16
_AT_ONCE = 32
_PAST_WINDOW = 64
# Devices round the same weights to four bits in slightly different ways.
_FOUR_BIT_TOLERANCE = 0.05


class Generator(Predictor):
    def build(self, model: Model, fast: FastPath | None) -> None:
        self.module, self.settings = model.module, cast(Generation, model.manifest.generation)
        self.prompts = PromptEncoder(self.tokenizer, self.settings)
        if self.settings.four_bit:
            self.tolerance = _FOUR_BIT_TOLERANCE
        if fast is None:
            return
        dtype = getattr(torch, fast.precision)
        if dtype == torch.float32 and not (model.is_4bit or is_large(self.module)):
            merge_adapter(self.module)
        set_4bit_compute_dtype(self.module, dtype)
        model.to(fast.device, dtype)
        self.device = model.device
        if self.device.type == "cpu" and has_kernels(torch.float32):
            speed_up_linears(self.module)

    @classmethod
    def load(cls, folder: Path, manifest: Manifest, device: str | None = None, weights: Path | None = None) -> Model:
        if manifest.base_digest is not None:
            weights = folder.with_name(BASE_FOLDER)
        four_bit = weights is not None and cast(Generation, manifest.generation).four_bit
        module, absent = load_causal_lm(weights or folder, four_bit=four_bit)
        require_all(absent, weights or folder)
        if manifest.base_digest is not None:
            apply_adapter(module, folder)
        return Model(module, load_tokenizer(folder), manifest, device=device)

    @classmethod
    def variants(cls, model: Model) -> list[Precision]:
        return ["bfloat16", "float16"]

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.module)

    @property
    def end_ids(self) -> set[int]:
        """The tokens at which an answer stops."""
        configured = self.module.generation_config.eos_token_id
        named = [self.tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
        return {each for each in named if each is not None}

    def run(self, texts: Sequence[str]) -> Outputs:
        """For each text, as means over its tokens: their log-probability, the best one's, and the entropy."""
        return self._scored(texts, self.decoder.all_logits)

    def run_reference(self, texts: Sequence[str]) -> Outputs:
        return self._scored(texts, self._forward)

    def _forward(self, texts: Sequence[Sequence[int]]) -> Sequence[torch.Tensor]:
        # No token sees the padding after it, so no mask is needed.
        batch = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids in texts], batch_first=True)
        logits = self.module(input_ids=batch.to(self.device)).logits
        return [each[: len(ids)] for each, ids in zip(logits, texts, strict=True)]

    @torch.inference_mode()
    def _scored(self, texts: Sequence[str], read: Callable[[list[list[int]]], Sequence[torch.Tensor]]) -> Outputs:
        limit, end = min(_SCORED_TOKENS, self.manifest.max_length), self.tokenizer.eos_token_id or 0
        encoded = [self.prompts.text_ids(text) for text in texts]
        scored = [[*(ids or [end]), end][:limit] for ids in encoded]
        rows = np.zeros((len(texts), 3), np.float32)
        for group in group_by_length(list(map(len, scored)), _SPARE_PADDING, _PASS_TOKENS):
            for at, logits in zip(group, read([scored[at][:-1] for at in group]), strict=True):
                scores = logits.float().log_softmax(-1)
                following = torch.tensor(scored[at][1:], device=scores.device)[:, None]
                figures = scores.gather(1, following), scores.amax(1), -(scores.exp() * scores).nansum(1)
                rows[at] = [float(figure.mean()) for figure in figures]
        return Outputs(rows, [len(ids) > limit for ids in encoded], list(map(len, encoded)))

    @torch.inference_mode()
    def check_long_texts(self) -> None:
        """Probes are shorter than any sliding window, so this prefills past the model's own."""
        window = attention_window(self.module.config)
        if not window or window + _PAST_WINDOW > self.manifest.max_length:
            return
        ids = list(islice(cycle(self.prompts.text_ids(" ".join(PROBE_TEXTS))), window + _PAST_WINDOW))
        cache = KVCache(len(ids))
        for part in [*(ids[:-1][at : at + _PASS_TOKENS] for at in range(0, len(ids) - 1, _PASS_TOKENS)), ids[-1:]]:
            served = self.decoder.forward([(cache, part)])[0]
        plain = self.module(input_ids=torch.tensor([ids], device=self.device), logits_to_keep=1).logits[0, -1]
        if not (gap := float((served.softmax(0) - plain.softmax(0)).abs().sum())) <= 10 * self.tolerance:
            raise UserError(
                f"Past {window} tokens, the engine does not answer as {self.manifest.base_model} does: probabilities "
                f"differ by {gap:.3g}. Nothing was written. Choose a model of another architecture."
            )

    @cached_property
    def scheduler(self) -> Scheduler:
        return Scheduler(self.module, self.decoder, Limits())

    def prepare_to_serve(self, limits: Limits) -> None:
        if lacking := streamed_bytes(self.module):
            raise UserError(
                f"The GPU lacks {lacking / 2**30:.1f} GiB for this model's weights. Use a larger one, or split the "
                "model with --engine vllm --gpus N."
            )
        self.scheduler = Scheduler(self.module, self.decoder, limits)

    @classmethod
    def release_facts(cls, model: Model, folder: Path) -> dict[str, Any]:
        config = model.module.config
        heads, kv_heads = head_counts(config)
        return super().release_facts(model, folder) | {
            "stored_precision": precision_name(stored_dtype(model.module)),
            "four_bit": model.is_4bit,
            "kv_cache_bytes": 4 * values_per_token(config) * model.manifest.max_length,
            "generator": GeneratorFacts(
                attention_heads=heads, kv_heads=kv_heads, vllm_objection=objection(folder, model.manifest)
            ),
        }

    def new_request(
        self,
        *,
        input: str | None = None,
        prompt: str = "",
        messages: Chat = (),
        max_tokens: int | None = None,
        stop: Sequence[str] = (),
        **sampling: Any,
    ) -> Request:
        """For a bare `input`, a `prompt` that is continued as it is, or a chat."""
        ids = (
            self.prompts.prompt_ids(input)
            if input
            else self.prompts.chat_ids(messages)
            if messages
            else self.prompts.text_ids(prompt)
        )
        room = self.manifest.max_length - len(ids)
        if not ids or room < 1:
            raise RequestError(
                400,
                f"The prompt has {len(ids)} tokens, and the model's context window takes from 1 to "
                f"{self.manifest.max_length - 1}. Shorten it.",
            )
        if (room := min(room, self.scheduler.cache_tokens - len(ids))) < 1:
            raise RequestError(
                400,
                f"The prompt has {len(ids)} tokens, and this server's memory holds {self.scheduler.cache_tokens}. "
                "Shorten it, or give the server more memory.",
            )
        start = self.settings.answer_start or "" if messages or (input and self.settings.chat) else ""
        return Request(
            ids,
            min(room, max_tokens or DEFAULT_NEW_TOKENS),
            self.end_ids,
            build_processors(self.settings.logits_processors, len(ids), self.end_ids),
            Sampler(**sampling),
            Detokenizer(self.tokenizer, ids, stop, spaces=len(start) - len(start.rstrip(" "))),
        )

    def predict(self, texts: Sequence[str | Chat], **options: Any) -> list[Result]:
        results: list[Result] = [{"text": ""} for _ in texts]
        scheduler, waiting = self.scheduler, list(enumerate(texts))[::-1]
        scheduler.requests.clear()
        while waiting or scheduler.requests:
            while waiting and len(scheduler.requests) < _AT_ONCE:
                at, text = waiting.pop()
                try:
                    asked: Any = {"input" if isinstance(text, str) else "messages": text}
                    scheduler.requests[at] = self.new_request(**asked, **options)
                except RequestError as error:
                    results[at] |= error.as_result()
            for at, delta in scheduler.step().items():
                add_delta(results[at], delta)
        return results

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
from tunedock_serving.archive import weights_folder
from tunedock_serving.engine.decoder import Decoder, attention_window
from tunedock_serving.engine.drafting import Drafter, word_keys
from tunedock_serving.engine.grouping import group_by_length
from tunedock_serving.engine.kv_cache import KVCache, head_counts, values_per_token
from tunedock_serving.engine.linears import has_kernels, speed_up_linears
from tunedock_serving.engine.lora import apply_adapter, merge_adapter
from tunedock_serving.engine.prefix_cache import Ids
from tunedock_serving.engine.request import Request
from tunedock_serving.engine.sampling import Sampler
from tunedock_serving.engine.scheduler import Scheduler
from tunedock_serving.engine.stored_weights import is_large, streamed_bytes
from tunedock_serving.limits import Limits
from tunedock_serving.patches import set_4bit_compute_dtype
from tunedock_serving.predictors.base import PROBE_TEXTS, FastPath, Outputs, Predictor
from tunedock_serving.predictors.chat import Chat
from tunedock_serving.predictors.intake import Intake
from tunedock_serving.predictors.loading import load_tokenizer, require_all
from tunedock_serving.predictors.logits import build_processors
from tunedock_serving.predictors.model import Model
from tunedock_serving.predictors.storage import load_causal_lm, precision_name, stored_dtype
from tunedock_serving.protocol import RequestError, Result, add_delta
from tunedock_serving.vllm.choice import objection

_PASS_TOKENS, _SPARE_PADDING = 512, 16
_AT_ONCE = 32
_PAST_WINDOW = 64
# A larger model is for GPUs, and gating it on a processor would take hours.
_MOST_INT8_WEIGHTS = 2**32
# Devices round the same weights to four bits in slightly different ways.
FOUR_BIT_TOLERANCE = 0.05


class Generator(Predictor):
    def build(self, model: Model, fast: FastPath | None) -> None:
        self.module, self.settings = model.module, cast(Generation, model.manifest.generation)
        self.intake = Intake(self.tokenizer, self.manifest, self.module.generation_config, _logits(self.module))
        self.prompts = self.intake.prompts
        if self.settings.four_bit:
            self.tolerance = FOUR_BIT_TOLERANCE
        if fast is None:
            return
        if fast.precision == "int8":
            model.to(fast.device)
            self.decoder = _in_int8(self.module, self.manifest.max_length)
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
            weights = weights_folder(folder, manifest)
        four_bit = weights is not None and cast(Generation, manifest.generation).four_bit
        module, absent = load_causal_lm(weights or folder, four_bit=four_bit)
        require_all(absent, weights or folder)
        if manifest.base_digest is not None:
            apply_adapter(module, folder)
        return Model(module, load_tokenizer(folder), manifest, device=device)

    @classmethod
    def variants(cls, model: Model) -> list[Precision]:
        suits_processors = not model.is_4bit and model.module.num_parameters() <= _MOST_INT8_WEIGHTS
        return ["int8", "bfloat16", "float16"] if suits_processors else ["bfloat16", "float16"]

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.module)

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
        encoded = [self.prompts.text_ids(text) for text in texts]
        scored = [self.intake.scored_ids(ids) for ids in encoded]
        rows = np.zeros((len(texts), 3), np.float32)
        for group in group_by_length(list(map(len, scored)), _SPARE_PADDING, _PASS_TOKENS):
            for at, logits in zip(group, read([scored[at][:-1] for at in group]), strict=True):
                scores = logits.float().log_softmax(-1)
                following = torch.tensor(scored[at][1:], device=scores.device)[:, None]
                figures = scores.gather(1, following), scores.amax(1), -(scores.exp() * scores).nansum(1)
                rows[at] = [float(figure.mean()) for figure in figures]
        return Outputs(
            rows, [len(ids) > len(kept) for ids, kept in zip(encoded, scored, strict=True)], list(map(len, encoded))
        )

    @torch.inference_mode()
    def check_long_texts(self) -> None:
        """Probes are shorter than any sliding window, so this prefills past the model's own."""
        window = attention_window(self.module.config)
        if not window or window + _PAST_WINDOW > self.manifest.max_length:
            return
        ids = list(islice(cycle(self.prompts.text_ids(" ".join(PROBE_TEXTS))), window + _PAST_WINDOW))
        cache = KVCache(len(ids))
        for part in [*(ids[:-1][at : at + _PASS_TOKENS] for at in range(0, len(ids) - 1, _PASS_TOKENS)), ids[-1:]]:
            served = self.decoder.forward([(cache, part)], [1])[0]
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
        _ = self.intake.grammars.vocabulary, self._word_keys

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

    @cached_property
    def _word_keys(self) -> Ids:
        return word_keys(self.tokenizer, _logits(self.module))

    def new_request(self, **asked: Any) -> Request:
        output, params = self.intake.open(self.scheduler.cache_tokens, **asked)
        sampler = Sampler(params, build_processors(params.processors, len(output.prompt), output.end_ids))
        return Request(output, sampler, Drafter(self._word_keys, expects_copies=output.constraint is not None))

    def predict(self, texts: Sequence[str | Chat], **options: Any) -> list[Result]:
        return self.generate([{"input" if isinstance(text, str) else "messages": text} | options for text in texts])

    def generate(self, requests: Sequence[dict[str, Any]]) -> list[Result]:
        """Each is a `GenerationRequest`."""
        results: list[Result] = [{"text": ""} for _ in requests]
        scheduler, waiting = self.scheduler, list(enumerate(requests))[::-1]
        scheduler.requests.clear()
        while waiting or scheduler.requests:
            while waiting and len(scheduler.requests) < _AT_ONCE:
                at, asked = waiting.pop()
                try:
                    scheduler.requests[at] = self.new_request(**asked)
                except RequestError as error:
                    results[at] |= error.as_result()
            for at, deltas in scheduler.step().items():
                for delta in deltas:
                    add_delta(results[at], delta)
        return results


def _logits(module: Any) -> int:
    return int(module.config.get_text_config().vocab_size)


def _in_int8(module: Any, window: int) -> Decoder:
    # Numba takes a second to import, which no other precision needs.
    from tunedock_serving.engine.int8.linear import quantize_linears
    from tunedock_serving.engine.int8.llama import LlamaDecoder, is_llama_style

    quantize_linears(module)
    return LlamaDecoder(module, window) if is_llama_style(module, window) else Decoder(module)

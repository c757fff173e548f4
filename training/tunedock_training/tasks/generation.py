"""Generation: the next token of plain texts, and of answers only in exchanges and conversations."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Training
from tunedock_serving.engine.grouping import group_by_length
from tunedock_serving.predictors.base import Predictor, Values
from tunedock_serving.predictors.chat import ChatTemplate
from tunedock_serving.predictors.generation import Generator
from tunedock_serving.protocol import RequestError, Result
from tunedock_training.base_model import BaseModel
from tunedock_training.data.text_rows import TextRows
from tunedock_training.methods import apply_method
from tunedock_training.pretrained import open_base
from tunedock_training.schedule import GENERATOR_MAX_LENGTH
from tunedock_training.tasks.base import Scores
from tunedock_training.tasks.chats import answer_start
from tunedock_training.tasks.transcripts import GIVEN, encode_rows
from tunedock_training.tasks.unlabelled import UnlabelledTask
from tunedock_training.tokenization import Encoded

# For a model that has no chat template of its own.
_PROMPT_SUFFIX = "\n\nAnswer:\n"
_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '' }}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
_SCORED_TOKENS, _SPARE_PADDING = 1024, 32
_SAMPLES, _SAMPLE_TOKENS = 5, 48


class Generation(UnlabelledTask):
    _scored: Encoded | None = None
    """The validation rows, kept so that what was cut from them is reported once."""

    @cached_property
    def _thinks(self) -> bool:
        """Whether any answer has reasoning in it."""
        answers: Sequence[str] = self.train.columns.get("answer") or self.train.columns.get("messages") or []
        return any("</think>" in each or '"reasoning_content": ' in each for each in answers)

    def untrained(self, base: BaseModel, training: Training) -> Predictor:
        four_bit = training.method == "qlora"
        generator = cast(
            Generator, open_base(base, "generation", name=self.recipe.name, layout=self.layout, four_bit=four_bit)
        )
        tokenizer, window = generator.tokenizer, generator.manifest.max_length
        if tokenizer.eos_token_id is None:
            raise UserError(f"{base.name} has no end-of-text token, so it cannot learn to stop. Use another model.")
        if (training.max_length or 0) > window:
            raise UserError(
                f"training.max_length is {training.max_length}, and the model reads at most {window} tokens. Lower it."
            )
        if "messages" in self.train.columns and not tokenizer.chat_template:
            begins = "{{ bos_token }}" if tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id else ""
            tokenizer.chat_template = begins + _CHAT_TEMPLATE
        chat = bool(tokenizer.chat_template) and "text" not in self.train.columns
        suffix = _PROMPT_SUFFIX if "prompt" in self.train.columns and not chat else ""
        settings = generator.settings.model_copy(update={"chat": chat, "prompt_suffix": suffix})
        if chat:
            try:
                start = answer_start(ChatTemplate(tokenizer, thinks=self._thinks), thinks=self._thinks)
            except RequestError:
                raise UserError(f"The chat template of {base.name} fails on one user message. Correct it.") from None
            settings = settings.model_copy(update={"answer_start": start, "thinks": self._thinks})
        generator.manifest = generator.manifest.model_copy(update={"generation": settings})
        generator.model = apply_method(generator.model, training).eval()
        return generator

    def encode(self, predictor: Predictor, rows: TextRows) -> Encoded:
        encoded = _encode(predictor, rows, self.recipe.training.max_length)
        if rows is self.validation:
            self._scored = encoded
        return encoded

    def step(self, predictor: Predictor, model: Any, rows: Encoded, batch: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        losses = self.in_parts(rows.columns[0], batch, partial(_losses, predictor, model, rows))
        return losses.sum(), losses

    def judge(self, rows: Encoded, outputs: Values) -> Scores:
        return _perplexity(float(outputs.sum()), rows)

    def merit(self, scores: Scores) -> float:
        return -scores["loss"]

    def head_start(self, validation_rows: int) -> float:
        """A loss is a mean over tokens and does not jump with a row's luck, so the lowest wins."""
        return 0

    def baseline(self, untrained: Predictor) -> Scores:
        return _score(untrained, self._scored or self.encode(untrained, self.validation))

    def describe(self, predictor: Predictor) -> tuple[Scores, dict[str, Any]]:
        records = [] if "messages" in self.validation.columns else list(islice(self.validation.records(), _SAMPLES))
        prompts = [each.get("prompt") or " ".join(each["text"].split()[:4]) for each in records]
        results = predictor.predict(prompts, max_tokens=_SAMPLE_TOKENS)
        samples = [
            {"prompt": prompt, "expected": record.get("answer") or record["text"], "written": result["text"]}
            for prompt, record, result in zip(prompts, records, results, strict=True)
        ]
        return self.baseline(predictor), {"samples": samples, "sample_tokens": _SAMPLE_TOKENS}

    @classmethod
    def score(cls, predictor: Predictor, rows: TextRows) -> tuple[Scores, None]:
        return _score(predictor, _encode(predictor, rows, None)), None

    @classmethod
    def answer_cells(cls, manifest: Manifest, result: Result) -> dict[str, Any]:
        ending = result["error"]["message"] if "error" in result else result.get("finish_reason")
        return {"prediction": None if "error" in result else result.get("text"), "finish_reason": ending}


def _encode(predictor: Predictor, rows: TextRows, limit: int | None) -> Encoded:
    return encode_rows(
        cast(Generator, predictor), rows, limit or min(predictor.manifest.max_length, GENERATOR_MAX_LENGTH)
    )


def _losses(predictor: Predictor, model: Any, rows: Encoded, batch: NDArray[np.intp]) -> Tensor:
    """For each row, the sum over the tokens that it teaches."""
    # Padding is known by its place and not by its id, which is often that of the end-of-text token.
    inputs = rows.columns[0].padded(batch, GIVEN - predictor.tokenizer.pad_token_id, predictor.device)
    stored = inputs["input_ids"]
    inputs["input_ids"], taught = torch.where(stored < 0, GIVEN - stored, stored), stored[:, 1:] >= 0
    # The output layer is much of a small model's work, and is needed only where there is something to learn.
    output_layer = predictor.model.get_output_embeddings()
    with output_layer.register_forward_pre_hook(lambda _, states: (states[0][:, :-1][taught][None],)):
        logits = model(**inputs).logits[0]
    each = nn.functional.cross_entropy(logits.float(), stored[:, 1:][taught], reduction="none")
    return each.new_zeros(len(batch)).index_add(0, taught.nonzero()[:, 0], each)


@torch.inference_mode()
def _score(predictor: Predictor, rows: Encoded) -> Scores:
    groups = group_by_length(rows.lengths.tolist(), _SCORED_TOKENS, _SPARE_PADDING)
    return _perplexity(
        sum(float(_losses(predictor, predictor.model, rows, np.array(group)).sum()) for group in groups), rows
    )


def _perplexity(total_loss: float, rows: Encoded) -> Scores:
    return {"perplexity": math.exp(min(total_loss / int(rows.counts.sum()), 50))}

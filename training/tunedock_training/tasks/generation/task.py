"""Generation: the next token of plain texts, and of answers only in exchanges and conversations."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Prompts, Training
from tunedock.tasks import get_task
from tunedock_serving.engine.grouping import group_by_length
from tunedock_serving.predictors import Model, Predictor
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.chat import ChatTemplate
from tunedock_serving.predictors.generation import Generator
from tunedock_serving.predictors.logits import read_processors
from tunedock_serving.protocol import RequestError, Result
from tunedock_training.data.columns import Row
from tunedock_training.data.exchanges import Exchanges
from tunedock_training.data.roles import Columns
from tunedock_training.data.survey import survey
from tunedock_training.data.text_rows import TextRows
from tunedock_training.evidence.checks import Check
from tunedock_training.evidence.report import Findings, Scores
from tunedock_training.models.base_model import BaseModel
from tunedock_training.models.methods import apply_method
from tunedock_training.models.published import refuse_separate_heads
from tunedock_training.models.sentence_models import is_decoder
from tunedock_training.models.tokenization import Encoded
from tunedock_training.tasks.base import Task
from tunedock_training.tasks.generation.chats import ToolPlaces, answer_start
from tunedock_training.tasks.generation.published import open_generator
from tunedock_training.tasks.generation.transcripts import GIVEN, encode_rows

# For a model that has no chat template of its own.
_PROMPT_SUFFIX = "\n\nAnswer:\n"
_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '' }}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
_SCORED_TOKENS, _SPARE_PADDING = 1024, 32
_SAMPLES, _SAMPLE_TOKENS = 5, 48
_LARGEST_PERPLEXITY_RISE = 0.01
_LARGEST_LOG_PROBABILITY_GAP = 0.05


class Generation(Task[TextRows]):
    # A text's tokens are many measurements.
    gate_rows = 20
    has_independent_rows = True
    _scored: Encoded | None = None
    """The validation rows, kept so that what was cut from them is reported once."""

    @cached_property
    def _thinks(self) -> bool:
        """Whether any answer has reasoning in it."""
        answers: Sequence[str] = self.train.columns.get("answer") or self.train.columns.get("messages") or []
        return any("</think>" in each or '"reasoning_content": ' in each for each in answers)

    def untrained(self, base: BaseModel, training: Training) -> Model:
        held = {"four_bit": training.method == "qlora", "resident": training.strategy != "zero3"}
        model = open_generator(base, **held, name=self.recipe.name, layout=self.data.layout)
        tokenizer, window = model.tokenizer, model.manifest.max_length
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
        settings = Generator(model).settings.model_copy(update={"chat": chat, "prompt_suffix": suffix})
        if chat:
            try:
                start = answer_start(ChatTemplate(tokenizer, thinks=self._thinks), thinks=self._thinks)
            except RequestError:
                raise UserError(f"The chat template of {base.name} fails on one user message. Correct it.") from None
            settings = settings.model_copy(update={"answer_start": start, "thinks": self._thinks})
        model.update_manifest(generation=settings)
        model.module = apply_method(model.module, training).eval()
        return model

    def encode(self, model: Model, rows: TextRows) -> Encoded:
        encoded = _encode(Generator(model), rows, self.recipe.training.max_length)
        if rows is self.validation:
            self._scored = encoded
        return encoded

    def step(self, model: Model, module: Any, rows: Encoded, batch: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        losses = self.in_parts(rows.columns[0], batch, partial(_losses, Generator(model), module, rows))
        return losses.sum(), losses

    def judge(self, rows: Encoded, outputs: Values) -> Scores:
        return _perplexity(float(outputs.sum()), rows)

    def validate(self, model: Model) -> Scores:
        return _score(Generator(model), self._scored or self.encode(model, self.validation))

    def describe(self, model: Model) -> Findings:
        records = [] if "messages" in self.validation.columns else list(islice(self.validation.records(), _SAMPLES))
        prompts = [each.get("prompt") or " ".join(each["text"].split()[:4]) for each in records]
        results = Generator(model).predict(prompts, max_tokens=_SAMPLE_TOKENS)
        samples = [
            {"prompt": prompt, "expected": record.get("answer") or record["text"], "written": result["text"]}
            for prompt, record, result in zip(prompts, records, results, strict=True)
        ]
        details = {"samples": samples, "sample_tokens": _SAMPLE_TOKENS}
        return Findings(self.validate(model), Path(__file__).with_name("report_section.html"), details)

    @classmethod
    def recognises(cls, base: BaseModel) -> bool:
        return is_decoder(base.folder)

    @classmethod
    def open_published(cls, base: BaseModel, prompts: Prompts | None) -> Model:
        refuse_separate_heads(base)
        model = open_generator(base)
        processors = read_processors(model.module.generation_config, base.name)
        model.update_manifest(generation=Generator(model).settings.model_copy(update={"logits_processors": processors}))
        return model

    @classmethod
    def score(cls, predictor: Predictor, rows: TextRows) -> tuple[Scores, None]:
        generator = cast(Generator, predictor)
        return _score(generator, _encode(generator, rows, None)), None

    @classmethod
    def input_reader(cls, predictor: Predictor, path: Path, layout: Layout, column: Columns) -> Callable[[Row], Any]:
        """A chat is put into the form that training gave it."""
        generator = cast(Generator, predictor)
        if generator.settings.chat:
            asked = {"messages" if role == "messages" else "prompt": name for role, name in column.items()}
            exchanges = Exchanges.of_questions(path, asked, survey(path, layout, column))
            if exchanges.is_chat:
                places = ToolPlaces(generator.prompts.template)
                return lambda row: (messages := exchanges.question(row)) and places.fitted(messages)
        return super().input_reader(predictor, path, layout, column)

    @classmethod
    def answer_cells(cls, manifest: Manifest, result: Result) -> dict[str, Any]:
        ending = result["error"]["message"] if "error" in result else result.get("finish_reason")
        return {"prediction": None if "error" in result else result.get("text"), "finish_reason": ending}

    @classmethod
    def check_outputs(cls, manifest: Manifest, exact: Values, outputs: Values) -> Check:
        gap, limit = float(np.abs(exact - outputs).mean()), _LARGEST_LOG_PROBABILITY_GAP
        return Check(gap <= limit, f"a text's mean log-probability moves by {gap:.4f} on average ({limit} allowed)")

    @classmethod
    def check_scores(cls, exact: Scores, scores: Scores) -> list[Check]:
        rise, limit = scores["perplexity"] / exact["perplexity"] - 1, _LARGEST_PERPLEXITY_RISE
        return [Check(rise <= limit, f"perplexity {rise:+.2%} ({limit:+.0%} allowed)")]


def _encode(generator: Generator, rows: TextRows, limit: int | None) -> Encoded:
    manifest = generator.manifest
    return encode_rows(generator, rows, limit or min(manifest.max_length, get_task(manifest.task).max_length))


def _losses(generator: Generator, module: Any, rows: Encoded, batch: NDArray[np.intp]) -> Tensor:
    """For each row, the sum over the tokens that it teaches."""
    # Padding is known by its place and not by its id, which is often that of the end-of-text token.
    inputs = rows.columns[0].padded(batch, GIVEN - generator.tokenizer.pad_token_id, generator.device)
    stored = inputs["input_ids"]
    inputs["input_ids"], taught = torch.where(stored < 0, GIVEN - stored, stored), stored[:, 1:] >= 0
    # The output layer is much of a small model's work, and is needed only where there is something to learn.
    output_layer = generator.module.get_output_embeddings()
    with output_layer.register_forward_pre_hook(lambda _, states: (states[0][:, :-1][taught][None],)):
        logits = module(**inputs).logits[0]
    each = nn.functional.cross_entropy(logits.float(), stored[:, 1:][taught], reduction="none")
    return each.new_zeros(len(batch)).index_add(0, taught.nonzero()[:, 0], each)


@torch.inference_mode()
def _score(generator: Generator, rows: Encoded) -> Scores:
    groups = group_by_length(rows.lengths, _SPARE_PADDING, _SCORED_TOKENS)
    return _perplexity(sum(float(_losses(generator, generator.module, rows, group).sum()) for group in groups), rows)


def _perplexity(total_loss: float, rows: Encoded) -> Scores:
    return {"perplexity": math.exp(min(total_loss / int(rows.counts.sum()), 50))}

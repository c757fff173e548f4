"""Generation: the next token of plain texts, and of answers only in exchanges and conversations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import compress, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Prompts, Training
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
from tunedock_training.evidence.answers import AnswerScores
from tunedock_training.evidence.checks import Check, check_fall
from tunedock_training.evidence.comparison import Comparison
from tunedock_training.evidence.report import Findings, Scores
from tunedock_training.models.base_model import BaseModel
from tunedock_training.models.methods import apply_method
from tunedock_training.models.published import refuse_separate_heads
from tunedock_training.models.sentence_models import is_decoder
from tunedock_training.models.tokenization import Encoded
from tunedock_training.tasks.base import Task
from tunedock_training.tasks.generation.answering import Answered, answer_rows, has_answers, spread_sample
from tunedock_training.tasks.generation.chats import answer_start
from tunedock_training.tasks.generation.comparison import compare_generators
from tunedock_training.tasks.generation.data import GenerationData
from tunedock_training.tasks.generation.perplexity import all_losses, losses, perplexity
from tunedock_training.tasks.generation.published import open_generator
from tunedock_training.tasks.generation.transcripts import encode_rows

# For a model that has no chat template of its own.
_PROMPT_SUFFIX = "\n\nAnswer:\n"
_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '' }}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
_SAMPLES, _SAMPLE_TOKENS, _WRONG_ANSWERS = 5, 48, 25
# One token that rounding tips over changes a whole answer, so these scores move more than a classifier's.
_LARGEST_FALL = 0.02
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
        defaults = {
            "answer_schema": cast(GenerationData, self.data).schema,
            "sampling": self.recipe.generation.sampling,
        }
        settings = Generator(model).settings.model_copy(update={"chat": chat, "prompt_suffix": suffix, **defaults})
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
        encoded = encode_rows(Generator(model), rows, self.recipe.training.max_length)
        if rows is self.validation:
            self._scored = encoded
        return encoded

    def step(self, model: Model, module: Any, rows: Encoded, batch: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        each = self.in_parts(rows.columns[0], batch, partial(losses, Generator(model), module, rows))
        return each.sum(), each

    def judge(self, rows: Encoded, outputs: Values) -> Scores:
        return perplexity(float(outputs.sum()), int(rows.counts.sum()))

    def validate(self, model: Model) -> Scores:
        return self._findings(model).scores

    def describe(self, model: Model) -> Findings:
        findings = self._findings(model)
        if has_answers(self.validation):
            return findings
        lines, texts = self.validation.lines.tolist(), list(islice(self.validation.texts, _SAMPLES))
        prompts = [" ".join(text.split()[:4]) for text in texts]
        results = Generator(model).predict(prompts, max_tokens=_SAMPLE_TOKENS, temperature=0)
        samples = list(map(Answered, lines, prompts, texts, (result["text"] for result in results), strict=False))
        return findings._replace(details={"samples": samples, "sample_tokens": _SAMPLE_TOKENS, "answered": 0})

    def _findings(self, model: Model) -> Findings:
        generator, section = Generator(model), Path(__file__).with_name("report_section.html")
        scores = _perplexity(generator, self._scored or self.encode(model, self.validation))
        if not has_answers(self.validation):
            return Findings(scores, section)
        marks = _answer_scores(answers := list(answer_rows(generator, spread_sample(self.validation))))
        wrong = list(compress(answers, ~marks.is_right))
        details = {"samples": wrong[:_WRONG_ANSWERS], "wrong": len(wrong), "answered": len(answers)}
        return Findings(scores | marks.scores(), section, details)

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
        return cls._score(cast(Generator, predictor), rows, lambda all_rows: all_rows), None

    @classmethod
    def gate_score(cls, predictor: Predictor, rows: TextRows) -> tuple[Scores, None]:
        return cls._score(cast(Generator, predictor), rows, spread_sample), None

    @classmethod
    def _score(cls, generator: Generator, rows: TextRows, answered: Callable[[TextRows], TextRows]) -> Scores:
        scores = _perplexity(generator, encode_rows(generator, rows))
        return scores | _answer_scores(answer_rows(generator, answered(rows))).scores() if has_answers(rows) else scores

    @classmethod
    def compare(cls, models: Sequence[Predictor], path: Path, overrides: Mapping[str, Any]) -> Comparison:
        rows = GenerationData.read(models[1].manifest, path, overrides)
        return compare_generators(cast(Sequence[Generator], models), rows)

    @classmethod
    def input_reader(cls, predictor: Predictor, path: Path, layout: Layout, column: Columns) -> Callable[[Row], Any]:
        """A chat is put into the form that training gave it."""
        generator = cast(Generator, predictor)
        if generator.settings.chat:
            asked = {"messages" if role == "messages" else "prompt": name for role, name in column.items()}
            exchanges = Exchanges.of_questions(path, asked, survey(path, layout, column))
            if exchanges.is_chat:
                return exchanges.question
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
        answers = check_fall(exact, scores, ("exact_match", "valid_json", "field_f1"), _LARGEST_FALL)
        return [Check(rise <= limit, f"perplexity {rise:+.2%} ({limit:+.0%} allowed)"), *answers]


def _perplexity(generator: Generator, rows: Encoded) -> Scores:
    return perplexity(all_losses(generator, rows).sum(), int(rows.counts.sum()))


def _answer_scores(answers: Iterable[Answered]) -> AnswerScores:
    expected, written = zip(*((each.expected, each.written) for each in answers), strict=True)
    return AnswerScores(expected, written)

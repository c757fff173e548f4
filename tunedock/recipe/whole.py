"""The recipe as a whole."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from tunedock.recipe.data import Data
from tunedock.recipe.training import Range, Search, Training
from tunedock.schema import Name, Schema

TaskName = Literal["classification", "embedding", "generation"]
ClassifierScore = Literal["macro_f1", "accuracy", "macro_recall", "micro_f1"]
SCORES: dict[str, tuple[str, ...]] = {
    "classification": get_args(ClassifierScore),
    "embedding": ("spearman", "pearson", "mrr", "recall_at_1"),
    "generation": ("perplexity",),
}
_OWN_KEYS = {
    "classification": ("label", "label_names", "multi_label", "label_separator", "positive_label", "out_of_scope"),
    "embedding": ("pair", "negative", "similarity"),
    "generation": ("prompt", "answer", "messages"),
}


class Abstain(Schema):
    accuracy: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A classifier marks its least confident answers as [abstained](classifiers.md#abstaining), so that the others
    reach this accuracy."""


class Prompts(Schema):
    query: str | None = None
    """What an embedder puts before a query, and before any text whose caller names no prompt. Unset, [the base
    model's](data.md#prompts)."""
    document: str | None = None
    """What it puts before a document."""


class Recipe(Schema):
    name: Name
    """Names the run, the archive and the model's URL."""
    task: TaskName
    """What the model does."""
    base_model: Annotated[str, Field(min_length=1)]
    """A Hugging Face model id, or a model folder relative to the recipe."""
    revision: str | None = None
    """A branch, tag or commit of `base_model` on the hub. The run records the commit that it got."""
    data: Data
    prompts: Prompts = Prompts()
    training: Training = Training()
    search: Search = Search()
    abstain: Abstain = Abstain()
    minimum_score: dict[str, Annotated[float, Field(ge=0)]] = {}
    """`package` refuses a model that [scores worse](evaluation.md#a-minimum-score), as `{accuracy: 0.9}`. A bare number
    is a macro F1, a Spearman correlation or a perplexity."""

    @model_validator(mode="before")
    @classmethod
    def _name_score(cls, values: Any) -> Any:
        if isinstance(values, dict) and not isinstance(least := values.get("minimum_score", {}), dict):
            return values | {"minimum_score": {SCORES.get(str(values.get("task")), ["macro_f1"])[0]: least}}
        return values

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        given = self.data.model_dump(exclude_defaults=True)
        uses = {f"data.{key}": task for task, keys in _OWN_KEYS.items() for key in keys if key in given}
        if self.training.class_weights is not None:
            uses["training.class_weights"] = "classification"
        if self.training.head != "auto":
            uses["training.head"] = "classification"
        if self.prompts != Prompts():
            uses["prompts"] = "embedding"
        if self.abstain.accuracy is not None:
            uses["abstain"] = "classification"
        if task := {"head": "classification", "qlora": "generation"}.get(self.training.method):
            uses[f"training.method {self.training.method!r}"] = task
        for key, task in uses.items():
            if task != self.task:
                raise ValueError(f"{key} is for {task}, and the task is {self.task}; change one of the two")
        for name, least in self.minimum_score.items():
            if name not in SCORES[self.task]:
                raise ValueError(f"minimum_score names {name!r}; use one of {', '.join(SCORES[self.task])}")
            if least > 1 and name != "perplexity":
                raise ValueError(f"minimum_score.{name} is {least:g}; write a number less than or equal to 1")
        return self

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        for key, values in self.search.space.items():
            for value in (values.low, values.high) if isinstance(values, Range) else values:
                self.training.with_values({key: value})
        if self.search.parallel > 1 and self.training.strategy != "single":
            raise ValueError("search.parallel gives each trial one device, so it needs training.strategy: single")
        return self

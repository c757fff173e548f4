"""The recipe as a whole."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from tunedock.recipe.data import Data
from tunedock.recipe.generation import GenerationDefaults
from tunedock.recipe.training import Range, Search, Training
from tunedock.schema import Name, Schema
from tunedock.tasks import BUILT_IN, TaskName, all_tasks, get_task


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
    """What the model does: `classification`, `embedding` or `generation`."""
    base_model: Annotated[str, Field(min_length=1)]
    """A Hugging Face model id, or a model folder relative to the recipe."""
    revision: str | None = None
    """A branch, tag or commit of `base_model` on the hub. The run records the commit that it got."""
    data: Data
    prompts: Prompts = Prompts()
    generation: GenerationDefaults = GenerationDefaults()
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
            task = all_tasks().get(str(values.get("task")))
            return values | {"minimum_score": {next(iter(task.scores)): least} if task else {}}
        return values

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        task, given = get_task(self.task), self.model_dump(exclude_defaults=True)
        used = {name for name, value in given.items() if value}
        used |= {f"{section}.{key}" for section in ("data", "training") for key in given.get(section, ())}
        for other in BUILT_IN.values():
            foreign = [key for key in other.keys if key in used and key not in task.keys]
            if (method := self.training.method) in other.methods and method not in task.methods:
                foreign.append(f"training.method {method!r}")
            if foreign:
                raise ValueError(
                    f"{foreign[0]} is for {other.name}, and the task is {task.name}; change one of the two"
                )
        for name, least in self.minimum_score.items():
            if name not in task.scores:
                raise ValueError(f"minimum_score names {name!r}; use one of {', '.join(task.scores)}")
            if least > (highest := task.scores[name].highest):
                raise ValueError(f"minimum_score.{name} is {least:g}; write a number less than or equal to {highest:g}")
        return self

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        for key, values in self.search.space.items():
            for value in (values.low, values.high) if isinstance(values, Range) else values:
                self.training.with_values({key: value})
        if self.search.parallel > 1 and self.training.strategy != "single":
            raise ValueError("search.parallel gives each trial one device, so it needs training.strategy: single")
        return self

"""What a recipe, the gateway and a stack know of a task, none of which needs torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

if TYPE_CHECKING:
    from tunedock.manifest import Manifest
    from tunedock.recipe import Training


class Score(NamedTuple):
    title: str
    """In the report."""
    highest: float = 1
    lower_is_better: bool = False
    same_as: str | None = None
    """The score that stands for this one where a model does not report it."""

    def is_worse(self, value: float, other: float) -> bool:
        return value > other if self.lower_is_better else value < other

    @classmethod
    def error(cls, title: str) -> Score:
        return cls(title, highest=math.inf, lower_is_better=True)


class TaskSpec(ABC):
    name: ClassVar[str]

    # Its other three parts, as `module:Class`. Each is imported when a command needs it.
    data_class: ClassVar[str]
    """A `TaskData`, which reads its files."""
    training_class: ClassVar[str]
    """A `Task`, which has its model, loss, scores, gate rule and part of the report."""
    predictor_class: ClassVar[str]
    """A `Predictor`, which answers."""

    keys: ClassVar[Sequence[str]] = ()
    """The recipe keys that it takes, of those that not every task does."""
    methods: ClassVar[Sequence[str]] = ()
    """Likewise, its values of `training.method`."""
    scores: ClassVar[Mapping[str, Score]]
    """Those that `minimum_score` can name. A bare number means the first."""
    generates: ClassVar[bool] = False
    """Whether it answers token by token, through a generation engine."""
    max_length: ClassVar[int] = 512
    """The default of `training.max_length`, where the model's window is as long."""
    sample_request: ClassVar[Mapping[str, object]] = {"text": "The movie was so good"}

    def adapter_learning_rate(self, training: Training, labels: int) -> float:
        return 5e-4

    def small_file_budgets(self, training: Training, *, long_texts: bool) -> Sequence[tuple[int, int]]:
        """Pairs of steps and epochs. A small file gets the epochs that make those steps, up to that many."""
        return [(100, 30)]

    def is_complete(self, manifest: Manifest) -> bool:
        """Whether the manifest has all that this task's predictor needs."""
        return True

    def hub_answer(self, result: dict[str, Any], manifest: Manifest, top_k: int | None) -> object:
        """What Hugging Face's clients get of a predictor's result."""
        return self.brief_answer(result, manifest, in_list=True)

    @abstractmethod
    def brief_answer(self, result: dict[str, Any], manifest: Manifest, *, in_list: bool) -> object:
        """What a caller gets of a predictor's result, unless the request has `full`."""

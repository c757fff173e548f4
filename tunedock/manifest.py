"""What a model says about itself: inside its run folder and its archive."""

from typing import Any, Literal, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from tunedock.recipe import Layout
from tunedock.recipe.generation import Sampling
from tunedock.schema import Digest, Name, Schema, Stored
from tunedock.tasks import TaskName, get_task

Precision = Literal["float32", "bfloat16", "float16", "int8"]
PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


class Probe(Schema):
    """A built-in text, and what the trained model answered."""

    text: str
    output: list[float]


class Scope(Schema):
    """The chance that a text fits any label is the sigmoid of a weighted sum."""

    logit: float
    """The weight of the highest logit."""
    cosine: float
    """The weight of the text's highest cosine with a label's mean vector, which only a cosine head has."""
    bias: float


class Confidence(Schema):
    """How a classifier's probabilities become the chance that its answer is right."""

    scope: Scope | None = None
    exponent: PositiveFloat = 1
    """The probability of the answer is raised to this power."""
    abstain_below: float | None = None


class Embedding(Schema):
    """The steps of a sentence-transformers model around its transformer."""

    pooling: list[PoolingMode]
    """The results of several are joined end to end."""
    dense_activations: list[Literal["Identity", "Tanh", "ReLU", "GELU", "Sigmoid"]] = []
    """One for each linear layer that follows the pooling."""
    normalize: bool
    dimensions: PositiveInt | None = None
    """Set if only this many of the numbers are kept."""
    lower_case: bool = False
    prompts: dict[str, str] = {}
    default_prompt: str | None = None
    """The name of the prompt that goes before a text when the caller names none."""
    pair_prompts: tuple[str | None, str | None] = (None, None)
    """The names of the prompts with which a query and its document are trained and scored."""
    written_prompts: bool = False
    """Whether a text that already starts with one of the prompts gets no other."""
    include_prompt: bool = True
    """Whether the prompt's tokens count in the pooling."""


class Generation(Schema):
    chat: bool
    """Whether a bare input is a user's message in the chat template, and not a text to continue."""
    prompt_suffix: str = ""
    """Without a chat template, what training put between a prompt and its answer."""
    answer_start: str | None = None
    """What the chat template puts between its generation prompt and an answer, such as a channel's name. It is added
    to the prompt, but for spaces at its end, which the model writes and which are no part of the answer."""
    thinks: bool = False
    """Whether it was trained on reasoning, and so the chat template is asked for thinking."""
    logits_processors: dict[str, Any] = {}
    """The keys of a published model's generation_config.json that change which token is likeliest."""
    answer_schema: dict[str, Any] | None = None
    """The JSON Schema that its answers fit, unless a request gives another format."""
    sampling: Sampling = Sampling()
    four_bit: bool = False
    """Whether the adapter was trained on, and so belongs with, the base model's NF4 weights."""


class Manifest(Stored):
    name: Name
    task: TaskName
    labels: list[str] = []
    """A classifier's, in the order of its outputs."""
    positive_label: str | None = None
    thresholds: list[float] | None = None
    """Set for a multi-label model: the probability from which each label applies."""
    pooling: PoolingMode | None = None
    """Set for a classifier with a cosine head: how token states become the vector that the head reads."""
    confidence: Confidence = Confidence()
    embedding: Embedding | None = None
    generation: Generation | None = None
    max_length: PositiveInt
    layout: Layout
    """Where `evaluate` and `predict` look for texts and labels unless told otherwise."""
    base_model: str
    base_revision: str | None
    probes: list[Probe]
    variants: list[Precision] = []
    """The precisions besides float32 that passed the release gate."""
    gpu_variants: list[Precision] = []
    """For a model that is stored in 16 bits: those that passed on too few texts to be used on a processor too."""
    base_digest: Digest | None = None
    """Set in an archive that holds only an adapter: the SHA-256 of the archive with its base model."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not get_task(self.task).is_complete(self):
            raise ValueError(f"what a {self.task} model needs is missing")
        if self.positive_label not in (None, *self.labels):
            raise ValueError(f"positive_label {self.positive_label!r} is none of the labels")
        if self.thresholds is not None and len(self.thresholds) != len(self.labels):
            raise ValueError("there must be one threshold for each label")
        return self

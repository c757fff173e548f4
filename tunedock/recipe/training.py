"""The recipe's `training` and `search` sections."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from tunedock.schema import Schema


class Lora(Schema):
    rank: PositiveInt = 16
    """The rank of each adapter."""
    alpha: PositiveInt = 32
    """Adapters are scaled by `alpha / rank`."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout on each adapter's input."""


def _check_weights(value: object) -> object:
    try:
        return value if value in (None, "balanced") else TypeAdapter(dict[str, PositiveFloat]).validate_python(value)
    except ValidationError:
        raise ValueError(f"write `balanced`, or labels with weights above 0 as {{spam: 5}}; got {value!r}") from None


def _check_count(value: object) -> object:
    try:
        return value if value == "auto" else TypeAdapter(PositiveInt).validate_python(value)
    except ValidationError:
        raise ValueError(f"write a whole number greater than 0, or `auto`; got {value!r}") from None


Count = Annotated[int | Literal["auto"], BeforeValidator(_check_count)]


class Training(Schema):
    method: Literal["lora", "qlora", "full", "head"] = "lora"
    """What learns: `lora` adapters on every linear layer, the same on a generator held in 4 bits (`qlora`), the `full`
    model, or a classifier's `head` alone."""
    head: Literal["auto", "cosine", "transformers"] = "auto"
    """A classifier's [head](classifiers.md#the-head). `auto` is nearly always `cosine`. A run loads with transformers'
    `pipeline` only if it has `transformers`."""
    freeze_embeddings: bool = False
    """Freezes the embeddings. Only `full` trains them in the first place."""
    freeze_layers: NonNegativeInt = 0
    """Freezes this many layers, counted from the input."""
    epochs: PositiveFloat | None = None
    """Passes over the data. Unset, 3, or [more on a small file](training.md#defaults)."""
    steps: PositiveInt | None = None
    """A number of optimizer steps, in place of `epochs`."""
    batch_size: Count = 16
    """Rows per optimizer step, over all devices together. `auto` takes the most that fit in memory, up to 256."""
    gradient_accumulation: Count = 1
    """Splits each batch into this many micro-batches, to save memory. `auto` takes the fewest that fit."""
    gradient_checkpointing: bool = False
    """Recomputes each layer in the backward pass, which takes more time and far less memory."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the arithmetic in training. `auto` takes 16 bits where the hardware has them and the model bears them."""
    learning_rate: PositiveFloat | None = None
    """The peak of the cosine schedule. Unset, 5e-4 for adapters (1e-3 with over 20 labels, 2e-4 in a generator), 3e-5
    for `full` and 2e-3 for `head`."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of steps over which the learning rate climbs to its peak."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """AdamW's weight decay."""
    class_weights: Annotated[Literal["balanced"] | dict[str, float] | None, BeforeValidator(_check_weights)] = None
    """`balanced` makes rare labels count as much in the loss as common ones. Or give weights, such as `{spam: 5}`."""
    max_length: Annotated[int, Field(ge=8)] | None = None
    """Texts are cut to this many tokens, in training and in serving. Unset, the model's window, up to 512. For a
    generator it limits training only, and is up to 1,024 if unset."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the split, the new weights and the order of rows."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 120
    """A checkpoint is saved this often, and after each epoch."""
    strategy: Literal["single", "ddp", "zero2", "zero3", "ray"] = "single"
    """How [several devices](training.md#several-devices) share the work."""
    devices: PositiveInt | None = None
    """How many processes a strategy starts. Unset, one for each GPU; with no GPU, two, or for `ray` one a node."""
    offload: bool = False
    """With `zero2` or `zero3`, keeps the optimizer's state in main memory."""
    lora: Lora = Lora()

    @property
    def extra(self) -> str | None:
        """The package, and tunedock's extra of that name, that the strategy needs."""
        return {"zero2": "deepspeed", "zero3": "deepspeed", "ray": "ray"}.get(self.strategy)

    def with_values(self, values: Mapping[str, object]) -> Self:
        """Keys are dotted, as `lora.rank`."""
        merged = self.model_dump()
        for key, value in values.items():
            section, _, name = key.rpartition(".")
            (merged[section] if section else merged)[name] = value
        return self.parse(merged, f"The search's setting {dict(values)}")

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise ValueError(f"epochs ({self.epochs:g}) and steps ({self.steps}) are both set; keep one")
        if self.batch_size == "auto" or self.gradient_accumulation == "auto":
            if self.batch_size == self.gradient_accumulation:
                raise ValueError("batch_size and gradient_accumulation are both auto; give one of them a number")
            if self.strategy == "ray":
                raise ValueError("auto cannot measure the memory of Ray's nodes; give a number")
        elif self.batch_size % self.gradient_accumulation:
            raise ValueError(
                f"gradient_accumulation ({self.gradient_accumulation}) must divide batch_size ({self.batch_size}), "
                "which counts the rows of a whole optimizer step"
            )
        if self.strategy == "single" and self.devices not in (None, 1):
            raise ValueError(f"devices is {self.devices}, and strategy is single; set strategy to ddp")
        if self.offload and not self.strategy.startswith("zero"):
            raise ValueError(f"offload has no effect with strategy {self.strategy!r}; use zero2 or zero3")
        if self.method == "qlora" and self.strategy == "zero3":
            raise ValueError("zero3 cannot divide 4-bit weights; use method lora, or strategy ddp")
        if not self.method.endswith("lora") and self.lora != Lora():
            raise ValueError(f"lora settings have no effect with method {self.method!r}; remove one of the two")
        return self


class Range(Schema):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g}), and above 0 with log")
        return self


def _check_values(value: object) -> Any:
    if isinstance(value, dict):
        return Range.model_validate(value)
    try:
        return TypeAdapter(Annotated[list[float], Field(min_length=1)]).validate_python(value)
    except ValidationError:
        raise ValueError(f"write a list of numbers, or {{low: 1, high: 9}}; got {value!r}") from None


Searchable = Literal[
    "learning_rate", "epochs", "batch_size", "warmup", "weight_decay", "freeze_layers",
    "lora.rank", "lora.alpha", "lora.dropout",
]  # fmt: skip
Space = dict[Searchable, Annotated[Range | list[float], BeforeValidator(_check_values)]]


class Search(Schema):
    trials: PositiveInt = 12
    """How many settings `tune` tries."""
    space: Space = {}
    """Keys of `training`, each with a list of values or `{low, high, log}`. Unset, [a default](training.md#tuning)."""
    parallel: PositiveInt = 1
    """Trials at once, each with a GPU or a share of the cores."""
    prune: bool = True
    """Stops a trial that lags behind the others."""
    train_on_validation: bool = False
    """Trains the best settings again with the validation rows added. An embedder or a generator then needs
    `package --data`."""

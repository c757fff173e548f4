"""The recipe: what to train, on what, and how."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from tunedock.errors import UserError
from tunedock.schema import Name, Schema

TaskName = Literal["classification", "embedding", "generation"]
ScoreName = Literal["accuracy", "macro_f1", "macro_recall", "micro_f1"]
HUB_PREFIX = "hf:"
"""Starts the name of a Hugging Face data set, wherever the path of a data file can stand."""


def _check_column(value: object) -> str | int:
    if (isinstance(value, str) and value.strip()) or (type(value) is int and value >= 0):
        return value
    raise ValueError(f"a column is a name, or a number from 0 in a file with no header; got {value!r}")


Column = Annotated[str | int, BeforeValidator(_check_column)]


def _check_columns(value: object) -> str | int | list[str]:
    if isinstance(value, list) and len(value) > 1 and all(isinstance(name, str) for name in value):
        return [str(name) for name in value]
    return _check_column(value)


def _number_names(value: object) -> object:
    return {str(number): name for number, name in enumerate(value)} if isinstance(value, list) else value


def _name_score(value: object) -> object:
    return value if isinstance(value, dict) else {"macro_f1": value}


Character = Annotated[str, Field(min_length=1, max_length=1)]
LabelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Layout(Schema):
    """Where a data file keeps its texts and labels."""

    text: Column = "text"
    """The column of texts: a name, or a number from 0 in a file with no header."""
    label: Annotated[str | int | list[str], BeforeValidator(_check_columns)] = "label"
    """The column of labels, given in the same way; or a list of yes/no columns, one for each label."""
    label_names: Annotated[dict[str, LabelName], BeforeValidator(_number_names)] | None = None
    """Names for the file's labels, such as `{0: negative, 4: positive}`. A list names 0, 1, 2 and so on."""
    multi_label: bool | None = None
    """Whether a text can have several labels, or none. Unset, true if the cells are lists of labels."""
    label_separator: Character | None = None
    """The character between the labels in one cell. Unset, a comma, semicolon or bar."""
    delimiter: Character | None = None
    """The character between columns. Unset, the one that fits."""
    encoding: str | None = None
    """A Python codec name, such as `cp1252`. Unset, it is recognised from the bytes."""
    sheet: str | None = None
    """The sheet of a workbook. Unset, the one that has the columns."""

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        return self.parse(self.model_dump() | dict(overrides), "The command line")


class Data(Layout):
    train: Path
    """The file to train on, relative to the recipe, or a Hugging Face data set as `hf:NAME:SPLIT`."""
    validation: Path | None = None
    """The file that chooses the best checkpoint. Unset, rows are held out of `train`."""
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share of each label that is held out when there is no `validation` file."""
    positive_label: str | None = None
    """For two labels, the one whose probability list requests get. Unset, one named like positive, true, yes or 1."""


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


class Training(Schema):
    method: Literal["lora", "full", "head"] = "lora"
    """What learns besides the head: `lora` adapters on every linear layer, the `full` model, or nothing (`head`)."""
    freeze_embeddings: bool = False
    """Locks the embeddings. Only `full` trains them in the first place."""
    freeze_layers: NonNegativeInt = 0
    """Locks this many layers, counted from the input."""
    epochs: PositiveFloat | None = None
    """Passes over the data. Unset, 3, or on a small file as many as make 100 steps, up to 30."""
    steps: PositiveInt | None = None
    """A number of optimizer steps, in place of `epochs`."""
    batch_size: PositiveInt = 16
    """Rows per optimizer step."""
    gradient_accumulation: PositiveInt = 1
    """Splits each batch into this many passes, to save memory. It must divide `batch_size`."""
    learning_rate: PositiveFloat | None = None
    """The peak of the cosine schedule. Unset, 5e-4 for `lora`, 3e-5 for `full` and 2e-3 for `head`."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of steps over which the learning rate climbs to its peak."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """AdamW's weight decay."""
    class_weights: Annotated[Literal["balanced"] | dict[str, float] | None, BeforeValidator(_check_weights)] = None
    """`balanced` makes rare labels count as much in the loss as common ones. Or give weights, such as `{spam: 5}`."""
    max_length: Annotated[int, Field(ge=8)] | None = None
    """Texts are cut to this many tokens, in training and in serving. Unset, the model's window, up to 512."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the split, the new weights and the order of rows."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 120
    """A checkpoint is saved this often, and after each epoch."""
    lora: Lora = Lora()

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise ValueError(f"epochs ({self.epochs:g}) and steps ({self.steps}) are both set; keep one")
        if self.batch_size % self.gradient_accumulation:
            raise ValueError(
                f"gradient_accumulation ({self.gradient_accumulation}) must divide batch_size ({self.batch_size}), "
                "which counts the rows of a whole optimizer step"
            )
        if self.method != "lora" and self.lora != Lora():
            raise ValueError(f"lora settings have no effect with method {self.method!r}; remove one of the two")
        return self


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
    training: Training = Training()
    minimum_score: Annotated[dict[ScoreName, Annotated[float, Field(ge=0, le=1)]], BeforeValidator(_name_score)] = {}
    """`package` refuses a model that scores less: a macro F1 from 0 to 1, or scores by name, as `{accuracy: 0.9}`."""


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML libraries silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} appears twice; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# The schema knows each key's type. Left to YAML, the label `no` would be False and the revision `0123456` octal.
for _kind in ("bool", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


class _Digits(str):
    """An unquoted whole number, which as a column means a position and not a name."""


_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: _Digits(node.value))


def load_recipe(path: Path, overrides: Sequence[str] = ()) -> Recipe:
    """Reads a recipe, applies `KEY=VALUE` overrides, and makes its paths absolute."""
    try:
        with path.open("rb") as file:
            values = yaml.load(file, _Loader)
    except yaml.reader.ReaderError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML (indent with spaces, and quote odd values): {error}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a recipe: it needs the keys name, task, base_model and data.")
    for override in overrides:
        _apply(override, values)
    try:
        recipe = Recipe.parse(_plain(values), path)
    except RecursionError:
        raise UserError(f"{path} has a YAML anchor that refers to itself. Write its value out.") from None

    def locate(relative: str | Path) -> Path:
        return (path.parent / Path(relative).expanduser()).resolve()

    def locate_data(source: Path) -> Path:
        if not str(source).startswith(HUB_PREFIX):
            return locate(source)
        name, colon, rest = str(source).removeprefix(HUB_PREFIX).partition(":")
        return Path(f"{HUB_PREFIX}{locate(name)}{colon}{rest}") if name and locate(name).is_dir() else source

    validation = recipe.data.validation
    data = recipe.data.model_copy(
        update={"train": locate_data(recipe.data.train), "validation": validation and locate_data(validation)}
    )
    folder = locate(recipe.base_model)
    return recipe.model_copy(update={"data": data, "base_model": str(folder) if folder.is_dir() else recipe.base_model})


def _apply(override: str, values: dict[str, Any]) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"--set {override} has no value. Write KEY=VALUE, such as training.epochs=1.")
    *sections, last = key.strip().split(".")
    for section in sections:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            raise UserError(f"--set {override}: {section} is a single value, with no keys inside it.")
    try:
        # On its own, a mark such as | or ? is a delimiter, and not the start of some YAML.
        values[last] = text if len(text) == 1 and not text.isalnum() else yaml.load(text, _Loader)
    except yaml.YAMLError:
        values[last] = text


def _plain(values: dict[Any, Any]) -> dict[Any, Any]:
    """Leaves out keys with no value, so that they take their defaults, and settles what unquoted digits mean."""
    plain: dict[Any, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            plain[key] = _plain(value)
        elif isinstance(value, _Digits):
            plain[key] = int(value) if key in ("text", "label") and value.lstrip("-").isdigit() else str(value)
        elif value is not None:
            plain[key] = value
    return plain

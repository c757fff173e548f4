"""The recipe's `data` section."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints

from tunedock.schema import Schema

HUB_PREFIX = "hf:"
"""Starts the name of a Hugging Face data set, wherever the path of a data file can stand."""
ASSET_PREFIX = "azureml:"
"""Starts the name of an Azure ML data asset or model."""
COLUMN_KEYS = ("text", "label", "pair", "negative", "similarity", "prompt", "answer", "messages")


def _check_column(value: object) -> str | int:
    if (isinstance(value, str) and value.strip()) or (type(value) is int and value >= 0):
        return value
    raise ValueError(f"a column is a name, or a number from 0 in a file with no header; got {value!r}")


Column = Annotated[str | int, BeforeValidator(_check_column)]


def _check_columns(value: object) -> str | int | list[str]:
    if isinstance(value, list) and len(value) > 1 and all(isinstance(name, str) for name in value):
        return [str(name) for name in value]
    if isinstance(value, list) and len(value) == 1:
        return _check_column(value[0])
    return _check_column(value)


Columns = Annotated[str | int | list[str], BeforeValidator(_check_columns)]


def _number_names(value: object) -> object:
    return {str(number): name for number, name in enumerate(value)} if isinstance(value, list) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Character = Annotated[str, Field(min_length=1, max_length=1)]
LabelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Layout(Schema):
    """Where a data file keeps its texts and labels."""

    text: Columns = "text"
    """The column of texts: a name, or a number from 0 in a file with no header. A list of names, such as a title's and
    a body's, joins them with an empty line."""
    label: Columns = "label"
    """The column of labels, by name or number; or a list of yes/no columns, one for each label."""
    label_names: Annotated[dict[str, LabelName], BeforeValidator(_number_names)] | None = None
    """Names for the file's labels, such as `{0: negative, 4: positive}`. A list names 0, 1, 2 and so on."""
    multi_label: bool | None = None
    """Whether a text can have several labels, or none. Unset, true if some cell lists two."""
    label_separator: Character | None = None
    """The character between the labels in one cell. Unset, a comma, semicolon or bar."""
    out_of_scope: Annotated[list[LabelName], BeforeValidator(_listed)] | None = None
    """The label, or a list of labels, of rows that [fit no class](classifiers.md#messages-that-fit-no-label)."""
    pair: Column | None = None
    """For embeddings, the column of texts that go with `text`. Unset, known names such as `sentence2` are found."""
    negative: Column | None = None
    """For embeddings, a column of texts that do not go with `text`."""
    similarity: Column | None = None
    """For embeddings, a column of numbers that are higher for closer pairs, on any scale."""
    prompt: Columns | None = None
    """For generation, the column of prompts, or several to join. Unset, known names such as `instruction` are found."""
    answer: Column | None = None
    """For generation, the column of answers to the prompts."""
    messages: Column | None = None
    """For generation, a column of conversations: lists of objects with `role` and `content`."""
    ignore: Annotated[list[str], BeforeValidator(_listed)] | None = None
    """Columns that are left out on purpose, and so are neither used for their names nor asked about."""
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
    """The file to train on, relative to the recipe, or `hf:NAME:SPLIT`, or `azureml:NAME:VERSION`."""
    validation: Path | None = None
    """The file that chooses the best checkpoint. Unset, rows are held out of `train`."""
    test: Path | None = None
    """A file that is scored once, when training or the search has ended."""
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of each label that is held out when there is no `validation` file. Unset, a tenth, but a classifier
    with [few rows](classifiers.md#few-rows) learns from them all."""
    positive_label: str | None = None
    """For two labels, the one whose probability list requests get. Unset, one named like positive, true, yes or 1."""

    def files(self) -> dict[str, Path]:
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {role: path for role, path in named.items() if path is not None}

"""What several commands share: groups of arguments, and how a report is printed."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import yaml

from tunedock.recipe import ASSET_PREFIX, COLUMN_KEYS, Layout, Recipe, load_recipe
from tunedock.tasks import BUILT_IN, check_task
from tunedock.yaml_limits import Bounded

_LISTED = 30


class Commands:
    def __init__(self, parser: ArgumentParser) -> None:
        self._subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        self, command: Callable[[Namespace], None], *groups: Callable[[ArgumentParser], None], extra: str = "train"
    ) -> ArgumentParser:
        """Adds a command under its function's name. `extra` is what has to be installed for it."""
        parser = self._subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        parser.set_defaults(command=command, extra=extra)
        for add_group in groups:
            add_group(parser)
        return parser

    def parser_of(self, name: str) -> ArgumentParser:
        return self._subparsers.choices[name]


def recipe_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", type=Path, metavar="RECIPE")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key of the recipe")


def local_path(source: str, kind: Literal["data", "models"]) -> str:
    """Downloads an Azure ML asset. Anything else is left as it is."""
    if not source.startswith(ASSET_PREFIX):
        return source
    from tunedock_infra.clients.azureml.download import download_asset

    return str(download_asset(source, kind))


def given_recipe(arguments: Namespace) -> Recipe:
    """With any Azure ML assets that it names downloaded."""
    recipe = load_recipe(arguments.recipe, arguments.set)
    files = {role: Path(local_path(str(path), "data")) for role, path in recipe.data.files().items()}
    base_model = local_path(recipe.base_model, "models")
    return recipe.model_copy(update={"data": recipe.data.model_copy(update=files), "base_model": base_model})


def task_argument(parser: ArgumentParser, meaning: str, default: str | None = None) -> None:
    parser.add_argument("--task", type=_task, default=default, help=f"{', '.join(BUILT_IN)}: {meaning}")


def _task(name: str) -> str:
    try:
        return check_task(name)
    except ValueError as error:
        raise ArgumentTypeError(error) from None


def json_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def layout_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading the file (columns default to those that the model was trained on)")
    for name, field in Layout.model_fields.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=_LAYOUT_TYPES.get(name, str), help=field.description)


def given_layout(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name in Layout.model_fields if (value := getattr(arguments, name)) is not None}


def _column(text: str) -> object:
    return int(text) if text.isdecimal() else _collection(text)


class _TextLoader(Bounded, yaml.BaseLoader):
    pass


def _collection(text: str) -> object:
    """A list or a mapping is written as in a recipe. Anything else stays text."""
    with suppress(yaml.YAMLError):
        if text.startswith(("[", "{")):
            return yaml.load(text, _TextLoader)
    return text


_LAYOUT_TYPES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(COLUMN_KEYS, _column),
    **dict.fromkeys(("label_names", "out_of_scope", "ignore"), _collection),
}


def show(report: dict[str, Any], as_json: bool = False, indent: str = "") -> None:
    if as_json:
        print(json.dumps(report))
        return
    for name, value in report.items():
        key = printable(name)
        if isinstance(value, dict) and value:
            print(f"{indent}{key}:")
            show(value, indent=f"{indent}  ")
        elif isinstance(value, list) and any(len(str(item)) > 40 or isinstance(item, dict) for item in value):
            print(f"{indent}{key}:", *(f"{indent}  - {printable(item)}" for item in value), sep="\n")
        elif value not in (None, {}, []):
            print(f"{indent}{key}: {printable(value)}")


def show_run(folder: Path) -> None:
    from tunedock.runs import Run

    run = Run(folder)
    record = run.record()
    show(
        {
            "run": str(folder),
            "report": str(run.report_file) if run.report_file.exists() else None,
            "best settings": record.trials[0].settings if record.trials else None,
            "validation": record.scores,
            "test": record.test_scores,
        }
    )


def printable(value: object) -> str:
    """Users' text must not reach the terminal as control codes."""
    if isinstance(value, list):
        return ", ".join(map(printable, value[:_LISTED])) + (f", ... ({len(value)} in all)" if value[_LISTED:] else "")
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)

"""What several commands share: groups of arguments, and how a report is printed."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tunedock.recipe import Layout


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


def recipe_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", type=Path, metavar="RECIPE")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key of the recipe")


def json_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def layout_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading the file (columns default to those that the model was trained on)")
    for name, field in Layout.model_fields.items():
        group.add_argument(f"--{name}", type=_column if name in ("text", "label") else str, help=field.description)


def given_layout(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name in Layout.model_fields if (value := getattr(arguments, name)) is not None}


def _column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def show(report: dict[str, Any], as_json: bool = False, indent: str = "") -> None:
    if as_json:
        print(json.dumps(report))
        return
    for key, value in report.items():
        if isinstance(value, dict) and value:
            print(f"{indent}{key}:")
            show(value, indent=f"{indent}  ")
        elif value not in (None, {}, []):
            print(f"{indent}{key}: {value:.4g}" if isinstance(value, float) else f"{indent}{key}: {value}")

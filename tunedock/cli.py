"""The command line's arguments, and how it ends."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

from tunedock import commands
from tunedock.errors import UserError
from tunedock.recipe import Layout, TaskName
from tunedock.runtime import KEYS_VARIABLE, Batching


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        arguments.command(arguments)
    except UserError as error:
        message = str(error)
    except ModuleNotFoundError as error:
        message = (
            f"this command needs the package {error.name!r}. "
            f"In tunedock's folder, run: pip install -c constraints.txt '.[{arguments.extra}]'"
        )
    except BrokenPipeError:
        sys.stdout = None  # The reader, such as `head`, has what it wanted: do not flush at exit.
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except KeyboardInterrupt:
        return 130
    else:
        return 0
    print(f"error: {message}", file=sys.stderr)
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tunedock", description="Fine-tune, package and serve a text model.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        command: Callable[[argparse.Namespace], None],
        *groups: Callable[[argparse.ArgumentParser], None],
        extra: str = "train",
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(command=command, extra=extra)
        for add_group in groups:
            add_group(subparser)
        return subparser

    add(commands.check, _recipe, _json)

    train = add(commands.train, _recipe)
    train.add_argument("--out", type=Path, metavar="RUN", help="the run folder (default: runs/NAME)")

    add(commands.evaluate, _model_and_file, _layout, _json)

    package = add(commands.package, _layout)
    package.add_argument("model", metavar="MODEL", help="a run, a model folder or a hub id")
    package.add_argument("--out", type=Path, default=commands.RELEASES, metavar="DIR", help="default: %(default)s")
    package.add_argument("--name", help="the model's name (default: the run's, or one made from MODEL)")
    package.add_argument("--task", choices=get_args(TaskName), help="what a model folder or hub model does")
    package.add_argument("--data", type=Path, metavar="FILE", help="the gate's rows (default: the run's held-out rows)")
    package.add_argument("--positive-label", metavar="LABEL", help="of two labels, the one that list requests score")

    predict = add(commands.predict, _model_and_file, _layout)
    predict.add_argument("--out", type=Path, help="a new .csv or .jsonl file (default: JSON Lines on standard output)")

    serve = add(commands.serve, _server, extra="serve")
    serve.add_argument("archive", type=Path, metavar="ARCHIVE", help="a .mar, or the release file beside it")
    serve.add_argument("--name", help="the name in the URL (default: the archive's)")
    serve.add_argument("--digest", help="refuse an archive with any other SHA-256")

    add(commands.run, _recipe, _server)
    return parser


def _recipe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", type=Path, metavar="RECIPE")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key of the recipe")


def _json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _model_and_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a .mar or the release file beside it")
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV or JSON Lines")


def _layout(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the file (columns default to those that the model was trained on)")
    for name, field in Layout.model_fields.items():
        group.add_argument(f"--{name}", type=_column if name in ("text", "label") else str, help=field.description)


def _column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _server(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help=f"any other than loopback needs {KEYS_VARIABLE}")
    parser.add_argument("--port", type=int, default=8080, help="default: %(default)s; 0 takes a free one")
    parser.add_argument("--keys-file", type=Path, help="a file of API keys, separated by commas or lines")
    parser.add_argument("--metrics-port", type=int, help="also give /metrics on this port, without a key")
    parser.add_argument("--precision", choices=["float32"], default="float32", help="the model's number format")
    parser.add_argument("--threads", type=int, help="threads for each worker (default: its share of the cores)")
    parser.add_argument(
        "--drain-seconds", type=float, default=0, help="after SIGTERM, go on accepting requests for this long"
    )
    for name, field in Batching.model_fields.items():
        description = f"{field.description} (default: %(default)s)"
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=field.default, help=description)

"""One function for each command. Each imports its part only when it runs, so that help and recipe errors are quick."""

import json
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunedock.recipe import Layout, load_recipe

if TYPE_CHECKING:
    from tunedock_serving.options import ServerOptions

RELEASES = Path("releases")


def check(arguments: Namespace) -> None:
    """Show what a recipe would train on."""
    recipe = load_recipe(arguments.recipe, arguments.set)
    from tunedock_training.checking import check_recipe

    _show(check_recipe(recipe), arguments.json)


def train(arguments: Namespace) -> None:
    """Train a model into a run folder, or resume an interrupted run."""
    recipe = load_recipe(arguments.recipe, arguments.set)
    from tunedock_training.train import train_recipe

    run = train_recipe(recipe, arguments.out)
    _show({"run": str(run.folder), "validation": run.record().scores})


def evaluate(arguments: Namespace) -> None:
    """Score a model on a labelled file."""
    from tunedock_training.offline import evaluate_file

    _show(evaluate_file(arguments.model, arguments.file, _layout(arguments)), arguments.json)


def package(arguments: Namespace) -> None:
    """Build a TorchServe archive and its release file."""
    from tunedock_training.package import package_model

    release_file, release = package_model(
        arguments.model,
        arguments.out,
        name=arguments.name,
        positive_label=arguments.positive_label,
        data=arguments.data,
        layout=_layout(arguments),
    )
    archive = release.archive_beside(release_file)
    _show({"archive": str(archive), "release": str(release_file), **release.model_dump(include={"scores", "gate"})})


def predict(arguments: Namespace) -> None:
    """Add a model's answers to the rows of a file."""
    from tunedock_training.offline import predict_file

    predict_file(arguments.model, arguments.file, _layout(arguments), arguments.out)


def serve(arguments: Namespace) -> None:
    """Serve an archive over HTTP until stopped."""
    from tunedock_serving.server import serve_archive

    serve_archive(arguments.archive, _server_options(arguments), name=arguments.name, digest=arguments.digest)


def run(arguments: Namespace) -> None:
    """Train, package and serve."""
    recipe = load_recipe(arguments.recipe, arguments.set)
    options = _server_options(arguments)
    from tunedock_serving.server import serve_archive
    from tunedock_training.package import package_model
    from tunedock_training.train import train_recipe

    release_file, _ = package_model(str(train_recipe(recipe, None).folder), RELEASES)
    serve_archive(release_file, options)


def _server_options(arguments: Namespace) -> "ServerOptions":
    from tunedock_serving.options import ServerOptions, read_keys

    given = {name: getattr(arguments, name) for name in ServerOptions.model_fields if name != "keys"}
    return ServerOptions.parse({**given, "keys": read_keys(arguments.keys_file)}, "The command line")


def _layout(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name in Layout.model_fields if (value := getattr(arguments, name)) is not None}


def _show(report: dict[str, Any], as_json: bool = False, indent: str = "") -> None:
    if as_json:
        print(json.dumps(report))
        return
    for key, value in report.items():
        if isinstance(value, dict) and value:
            print(f"{indent}{key}:")
            _show(value, indent=f"{indent}  ")
        elif value not in (None, {}, []):
            print(f"{indent}{key}: {value:.4g}" if isinstance(value, float) else f"{indent}{key}: {value}")

"""The commands that read data and train."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tunedock.cli.parts import Commands, given_layout, json_argument, layout_arguments, recipe_arguments, show
from tunedock.recipe import load_recipe


def add_commands(commands: Commands) -> None:
    commands.add(check, recipe_arguments, json_argument)

    parser = commands.add(train, recipe_arguments)
    parser.add_argument("--out", type=Path, metavar="RUN", help="the run folder (default: runs/NAME)")

    commands.add(evaluate, _model_and_file, layout_arguments, json_argument)

    parser = commands.add(predict, _model_and_file, layout_arguments)
    parser.add_argument("--out", type=Path, help="a new .csv or .jsonl file (default: JSON Lines on standard output)")


def _model_and_file(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a .mar or the release file beside it")
    parser.add_argument("file", type=Path, metavar="FILE", help="a data file, or hf:NAME:SPLIT")


def check(arguments: Namespace) -> None:
    """Show what a recipe would train on."""
    recipe = load_recipe(arguments.recipe, arguments.set)
    from tunedock_training.checking import check_recipe

    show(check_recipe(recipe), arguments.json)


def train(arguments: Namespace) -> None:
    """Train a model into a run folder, or resume an interrupted run."""
    recipe = load_recipe(arguments.recipe, arguments.set)
    from tunedock_training.train import train_recipe

    run = train_recipe(recipe, arguments.out)
    show({"run": str(run.folder), "validation": run.record().scores})


def evaluate(arguments: Namespace) -> None:
    """Score a model on a labelled file."""
    from tunedock_training.offline import evaluate_file

    show(evaluate_file(arguments.model, arguments.file, given_layout(arguments)), arguments.json)


def predict(arguments: Namespace) -> None:
    """Add a model's answers to the rows of a file."""
    from tunedock_training.offline import predict_file

    predict_file(arguments.model, arguments.file, given_layout(arguments), arguments.out)

"""The commands that read data and train."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from tunedock.cli.parts import (
    Commands,
    given_layout,
    given_recipe,
    json_argument,
    layout_arguments,
    local_path,
    printable,
    recipe_arguments,
    show,
    show_run,
    task_argument,
)
from tunedock.tasks import DEFAULT_TASK


def add_commands(commands: Commands) -> None:
    parser = commands.add(init, _file, layout_arguments)
    task_argument(parser, "what the model will do (default: %(default)s)", DEFAULT_TASK)
    parser.add_argument("--out", type=Path, default=Path("recipe.yaml"), metavar="RECIPE", help="default: %(default)s")

    commands.add(check, recipe_arguments, json_argument)

    for command in (train, tune):
        parser = commands.add(command, recipe_arguments)
        parser.add_argument("--out", type=Path, metavar="RUN", help="the run folder (default: runs/NAME)")

    commands.add(evaluate, _model, _file, layout_arguments, json_argument)

    parser = commands.add(predict, _model, _file, layout_arguments)
    parser.add_argument("--out", type=Path, help="a new .csv or .jsonl file (default: JSON Lines on standard output)")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="the longest answer of a generator")

    parser = commands.add(compare, _two_models, _file, layout_arguments, json_argument)
    parser.add_argument("--score", help="what decides (default: macro_f1 for classifiers, and the task's main score)")
    parser.add_argument("--out", type=Path, help="a new .csv or .jsonl file for all the rows that changed")


def _model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a .mar or the release file beside it")


def _two_models(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the present model: a run, a .mar or the release file beside it")
    parser.add_argument("b", metavar="B", help="the new model")


def _file(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a data file, or hf:NAME:SPLIT")


def _data(arguments: Namespace) -> Path:
    return Path(local_path(str(arguments.file), "data"))


def init(arguments: Namespace) -> None:
    """Write a recipe from a look at a data file."""
    from tunedock_training.commands.init import draft_recipe

    show(draft_recipe(arguments.file, given_layout(arguments), arguments.out, arguments.task))


def check(arguments: Namespace) -> None:
    """Show what a recipe would train on."""
    recipe = given_recipe(arguments)
    from tunedock_training.commands.check import check_recipe

    show(check_recipe(recipe), arguments.json)


def train(arguments: Namespace) -> None:
    """Train a model into a run folder, or resume an interrupted run."""
    _train(arguments, search=False)


def tune(arguments: Namespace) -> None:
    """Search for the best settings and keep their model, or resume an interrupted search."""
    _train(arguments, search=True)


def _train(arguments: Namespace, *, search: bool) -> None:
    recipe = given_recipe(arguments)
    from tunedock_training.commands.train import train_recipe
    from tunedock_training.launch import workers

    if workers.is_follower():
        workers.join_torchrun()
        return
    show_run(train_recipe(recipe, arguments.out, search=search).folder)


def evaluate(arguments: Namespace) -> None:
    """Score a model on a file."""
    from tunedock_training.commands.evaluate import evaluate_file

    show(
        evaluate_file(local_path(arguments.model, "models"), _data(arguments), given_layout(arguments)), arguments.json
    )


def predict(arguments: Namespace) -> None:
    """Add a model's answers to the rows of a file."""
    from tunedock_training.commands.predict import predict_file

    predict_file(
        local_path(arguments.model, "models"),
        _data(arguments),
        given_layout(arguments),
        arguments.out,
        arguments.max_tokens,
    )


def compare(arguments: Namespace) -> None:
    """Say whether model B is better than model A on a labelled file."""
    from tunedock_training.commands.compare import compare_models

    first, second = (local_path(source, "models") for source in (arguments.a, arguments.b))
    result = compare_models(first, second, _data(arguments), given_layout(arguments), arguments.score, arguments.out)
    if arguments.json:
        show(result, as_json=True)
    else:
        print("\n".join(_describe_comparison(result)))


def _describe_comparison(result: dict[str, Any]) -> list[str]:
    verdict = {"better": "B is better than A", "worse": "B is worse than A"}.get(result["verdict"])
    lines = [
        f"{verdict or 'No clear difference'}, by {result['judged_by']} on {result['rows']} rows.",
        f"\n{'':14}{'A':>6}{'B':>8}{'B - A':>9}  95% interval",
    ]
    for name, score in result["scores"].items():
        low, high = score["interval"]
        lines.append(
            f"{name:14}{score['a']:6.4f} {score['b']:7.4f} {score['difference']:+8.4f}  {low:+.4f} to {high:+.4f}"
        )
    lines.append(f"\n{result['changed']} rows changed: {result['fixed']} fixed, {result['broken']} broken.")
    for row in result["changed_rows"]:
        before, after, text = (printable((each or "none")[:80]) for each in (row["a"], row["b"], row["text"]))
        lines.append(f"  line {row['line']}, {row['change']}: {before} -> {after}: {text}")
    if result["changed"] > len(result["changed_rows"]):
        lines.append("  ... (--out writes them all)")
    return lines

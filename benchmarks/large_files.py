"""Time and peak memory of `check`, and of `train` up to its first step, as a file grows.

python -m benchmarks.large_files --data tweets.csv
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import measure
from tunedock.recipe import Layout
from tunedock_training.data.examples import LabelledRows, read_examples
from tunedock_training.data.writers import write_rows

RECIPE = "{name: large, task: classification, base_model: %s, data: {train: train.csv}}"


def repeated(rows: LabelledRows, count: int) -> Iterator[dict[str, str]]:
    """Numbered, so that no two texts are the same."""
    for number, (text, labels) in enumerate(itertools.islice(itertools.cycle(rows), count)):
        yield {"text": f"{text} {number}", "label": labels[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a file with the columns text and label")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--train", action="store_true", help="also train one step, with a cold and a warm cache")
    arguments = parser.parse_args()
    rows = read_examples(arguments.data, Layout()).rows
    for count in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_rows(repeated(rows, count), folder / "train.csv")
            write_rows(repeated(rows, 50), folder / "few.csv")
            (folder / "recipe.yaml").write_text(RECIPE % arguments.model)
            measure(f"check, {count} rows", folder, "check", "recipe.yaml")
            for cache in ("cold", "warm") if arguments.train else ():
                options = ["--set=training.steps=1", "--set=data.validation=few.csv", f"--out={cache}"]
                measure(f"train one step, {count} rows, {cache} cache", folder, "train", "recipe.yaml", *options)


if __name__ == "__main__":
    main()

"""Time and peak memory of `check`, and of `train` up to its first step, as a file grows.

python benchmarks/large_files.py --data tweets.csv
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tunedock.recipe import Layout
from tunedock_training.data.examples import LabelledRows, read_examples
from tunedock_training.data.writers import write_rows

RECIPE = "{name: large, task: classification, base_model: %s, data: {train: train.csv}}"


def repeated(rows: LabelledRows, count: int) -> Iterator[dict[str, str]]:
    """Numbered, so that no two texts are the same."""
    for number, (text, labels) in enumerate(itertools.islice(itertools.cycle(rows), count)):
        yield {"text": f"{text} {number}", "label": labels[0]}


def measure(title: str, folder: Path, *arguments: str) -> None:
    started = time.monotonic()
    command = [sys.executable, "-m", "tunedock", *arguments]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    seconds, processor = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    print(f"{title}: {seconds:.1f} s, {processor:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a file with the columns text and label")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--train", action="store_true", help="also train one step, with a cold and a warm cache")
    arguments = parser.parse_args()
    # The token cache moves to a scratch folder, and the models stay where they are.
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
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

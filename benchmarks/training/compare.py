"""Times `tunedock train` and `tunedock tune` beside stock.py, as whole commands, one after the other.

    python benchmarks/training/compare.py --train train.csv --validation val.csv [--rows N] [CASE ...]

The files have the columns text and label. Processor time is compared, so run it with OMP_NUM_THREADS=1.
"""

import argparse
import csv
import json
import os
import resource
import subprocess
import sys
import tempfile
from functools import cache
from itertools import islice
from pathlib import Path

LORA = {"epochs": 3, "learning_rate": 5e-4}
TRIALS = 12
# Both programs' settings, tunedock's own besides, and the target.
CASES = {
    "lora": (LORA, {}, 3),
    "lora-float32": (LORA, {"precision": "float32"}, 1.5),
    "locked": (LORA | {"freeze_layers": 7}, {}, 2),
    "head": ({"epochs": 5, "learning_rate": 2e-3, "method": "head"}, {}, 5),
    "search": (LORA, {}, 3),
}


def timed(*command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "MLFLOW_TRACKING_URI": ""}
    result = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, env=environment)
    if result.returncode:
        sys.exit(result.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, result.stdout


@cache
def stock(model, train, validation, settings):
    seconds, output = timed(Path(__file__).with_name("stock.py"), model, train, validation, settings)
    return seconds, float(output.split()[-1])


@cache
def ours(model, train, validation, settings, command):
    with tempfile.TemporaryDirectory() as folder:
        recipe, data = Path(folder, "recipe.yaml"), {"train": str(train), "validation": str(validation)}
        values = {"name": "timed", "task": "classification", "base_model": model, "data": data}
        training = json.loads(settings) | {"head": "transformers"}  # As the stock script has.
        recipe.write_text(json.dumps(values | {"training": training, "search": {"trials": TRIALS}}))
        seconds, _ = timed("-m", "tunedock", command, recipe, "--out", Path(folder, "run"))
        return seconds, json.loads(Path(folder, "run", "run.json").read_text())["scores"]["macro_f1"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--train", type=Path, required=True)
    parser.add_argument("--validation", type=Path, required=True)
    parser.add_argument("--rows", type=int, help="train on only the first rows")
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        train = Path(folder, "train.csv")
        with arguments.train.open(newline="") as source, train.open("w", newline="") as target:
            csv.writer(target).writerows(islice(csv.reader(source), arguments.rows and arguments.rows + 1))
        inputs = arguments.model, train, arguments.validation.resolve()
        for case in arguments.cases:
            shared, own, target = CASES[case]
            seconds, score = ours(*inputs, json.dumps(shared | own), "tune" if case == "search" else "train")
            baselines = {"stock": stock(*inputs, json.dumps(shared))}
            if case == "search":
                # The settings that are searched have little effect on a run's time, so one run stands for all.
                baselines["tunedock train"] = ours(*inputs, json.dumps(shared), "train")
            for name, (their_seconds, their_score) in baselines.items():
                their_seconds *= TRIALS if case == "search" else 1
                print(
                    f"{case}: {seconds:.0f} s, macro F1 {score:.3f}; {name}: {their_seconds:.0f} s, {their_score:.3f}; "
                    f"{their_seconds / seconds:.1f} times as fast (target {target})",
                    flush=True,
                )


if __name__ == "__main__":
    main()

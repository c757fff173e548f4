"""python -m benchmarks.gpu [WORD ...] runs the checks whose names have one of the words, or all of them.

With no GPU it runs the same code on tiny models, which shows only that the checks still work.
"""

import contextlib
import io
import os
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import torch

from benchmarks.gpu.fixtures import DEVICE, SkippedError

_TASKS = ("classification", "embedding", "generation")
# By name: the module, its function, and that function's arguments after a scratch folder.
_CHECKS = {
    **{
        f"train {task} {precision}": ("training", "train", task, precision)
        for task in _TASKS
        for precision in ("bfloat16", "float16")
    },
    "train qlora": ("training", "qlora"),
    "train frozen layers": ("training", "frozen_layers"),
    **{f"package {task}": ("training", "package", task) for task in _TASKS},
    **{
        f"encoder {shape}": ("encoders", "graphs", shape)
        for shape in ("distilbert", "roberta", "minilm", "mpnet", "modernbert")
    },
    "broken context": ("memory", "context"),
    "generator": ("generation", "decode"),
    "large generator": ("generation", "large"),
    "train large generator": ("training", "large"),
    **{f"out of memory in {part}": ("memory", part) for part in ("training", "encoder", "generator")},
}


def run(module: str, function: str, *arguments: str) -> tuple[str, str]:
    with tempfile.TemporaryDirectory(prefix="tunedock-") as scratch, contextlib.redirect_stderr(log := io.StringIO()):
        try:
            return "ok", getattr(import_module(f"benchmarks.gpu.{module}"), function)(Path(scratch), *arguments)
        except SkippedError as reason:
            return "skipped", str(reason)
        except ModuleNotFoundError as error:
            if str(error.name).startswith(("tunedock", "benchmarks")):
                raise
            return "skipped", f"{error.name} is not installed"
        except Exception:
            return "FAILED", f"\n{log.getvalue()[-500:]}{traceback.format_exc(limit=-8)}"


def main(words: list[str]) -> bool:
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'a processor'}")
    failed = False
    for name, check in _CHECKS.items():
        if not words or any(word in name for word in words):
            started = time.monotonic()
            outcome, report = run(*check)
            print(f"{outcome:8}{name} ({time.monotonic() - started:.0f} s): {report}", flush=True)
            failed |= outcome == "FAILED"
    return failed


sys.exit(main(sys.argv[1:]))

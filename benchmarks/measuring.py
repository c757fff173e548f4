"""One tunedock command's time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(title: str, folder: Path, *arguments: str, status: int = 0) -> None:
    """Runs it in `folder`, which also holds the token cache. The models stay where they are."""
    command = [sys.executable, "-m", "tunedock", *arguments]
    environment = {"HF_HOME": str(Path.home() / ".cache" / "huggingface"), **os.environ, "XDG_CACHE_HOME": str(folder)}
    with tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=log)
        _, ending, usage = os.wait4(process.pid, 0)
        seconds, processor = time.monotonic() - started, usage.ru_utime + usage.ru_stime
        if os.waitstatus_to_exitcode(ending) != status:
            log.seek(0)
            sys.exit(f"{title} failed:\n{log.read()[-2000:]}")
    print(f"{title}: {seconds:.2f} s, {processor:.2f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB", flush=True)

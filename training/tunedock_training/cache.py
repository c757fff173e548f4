"""A private folder of files that can be made again, named by what they were made from."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tunedock.files import replacing

_KEPT_SECONDS = 14 * 24 * 3600


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """The file of this name, which `make` writes if it is not there. Files unused for two weeks are removed."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(home, "tunedock", "data")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / name
    if path.exists():
        path.touch()
    else:
        with replacing(path) as partial:
            make(partial)
    for other in folder.iterdir():
        with suppress(FileNotFoundError):
            if other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                other.unlink()
    return path

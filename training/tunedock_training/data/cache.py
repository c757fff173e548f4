"""A private folder of files that can be made again, named by what they were made from."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tunedock.files import cache_folder, replacing

_KEPT_SECONDS = 14 * 24 * 3600


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """The file of this name, which `make` writes if it is not there. Files unused for two weeks are removed."""
    folder = cache_folder("data")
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

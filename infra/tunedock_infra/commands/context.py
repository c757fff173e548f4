"""`tunedock context`: the images' build context, for building them with Docker or the like."""

from pathlib import Path

from tunedock.errors import UserError
from tunedock_infra.clients.image_context import context_files


def write_context(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} already holds files, which could get into the image. Name a new folder.")
    for name, content in (context_files() | context_files("train")).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)

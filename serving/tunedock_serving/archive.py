"""Opening a `.mar`: verified, and with nothing taken out of it that could run."""

import hashlib
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.release import Release, base_path

MANIFEST_FILE = "tunedock.json"
MODEL_FOLDER = "model"
BASE_FOLDER = "base"

_MODEL_FILE = re.compile(rf"{MODEL_FOLDER}/\w[\w.-]*\.(safetensors|json|txt|model|jinja)")


@dataclass(frozen=True)
class Unpacked:
    folder: Path
    manifest: Manifest
    digest: str

    @property
    def model_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*.safetensors"))


def unpack(path: Path, folder: Path, expected_digest: str | None = None, base: Path | None = None) -> Unpacked:
    """Copies the manifest and the model into `folder`. `path` is an archive, or the release file beside one."""
    if path.suffix == ".json":
        release = Release.read(path)
        path, expected_digest = release.archive_beside(path), expected_digest or release.digest
    with _verified(path, expected_digest) as (archive, digest):
        if MANIFEST_FILE not in archive.namelist():
            raise UserError(f"{path} has no {MANIFEST_FILE}, so it is no model's archive. Use `tunedock package`.")
        content = archive.read(MANIFEST_FILE)
        manifest = Manifest.from_json(content, f"The manifest of {path}")
        _extract(archive, path, folder / MODEL_FOLDER)
        (folder / MANIFEST_FILE).write_bytes(content)
    if manifest.base_digest is not None:
        base = base or base_path(path.parent, manifest.base_digest)
        if not base.is_file():
            raise UserError(f"{path} holds only an adapter, and its base model is not at {base}. Copy that file too.")
        with _verified(base, manifest.base_digest) as (archive, _):
            _extract(archive, base, folder / BASE_FOLDER)
    return Unpacked(folder, manifest, digest)


@contextmanager
def _verified(path: Path, expected_digest: str | None) -> Iterator[tuple[zipfile.ZipFile, str]]:
    if not path.is_file():
        raise UserError(f"There is no archive at {path}. Check the path, or build one with `tunedock package`.")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        if expected_digest not in (None, digest):
            raise UserError(
                f"The archive {path} is corrupt: its SHA-256 is {digest}, and should be {expected_digest}. "
                "Copy or package it again."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > 10 * path.stat().st_size:
                    raise UserError(
                        f"{path} unpacks to over ten times its size, which no model does. Package it again."
                    )
                yield archive, digest
        except (zipfile.BadZipFile, EOFError) as error:
            raise UserError(f"The archive {path} is corrupt ({error}). Copy or package it again.") from None


def _extract(archive: zipfile.ZipFile, path: Path, folder: Path) -> None:
    wanted = [name for name in archive.namelist() if name.startswith(f"{MODEL_FOLDER}/") and not name.endswith("/")]
    for name in wanted:
        if not _MODEL_FILE.fullmatch(name):
            raise UserError(f"{path} holds {name!r}, which is no part of a model. Package it again.")
    folder.mkdir(parents=True)
    for name in wanted:
        with archive.open(name) as source, (folder / Path(name).name).open("wb") as target:
            shutil.copyfileobj(source, target, 2**20)

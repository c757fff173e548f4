"""Opening a `.mar`: verified, and with nothing taken out of it that could run."""

import hashlib
import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.release import Release

MANIFEST_FILE = "tunedock.json"
MODEL_FOLDER = "model"

_MODEL_FILE = re.compile(rf"{MODEL_FOLDER}/\w[\w.-]*\.(safetensors|json|txt|model|jinja)")


@dataclass(frozen=True)
class Unpacked:
    folder: Path
    manifest: Manifest
    digest: str

    @property
    def model_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*.safetensors"))


def unpack(path: Path, folder: Path, expected_digest: str | None = None) -> Unpacked:
    """Copies the manifest and the model into `folder`. `path` is an archive, or the release file beside one."""
    if path.suffix == ".json":
        release = Release.read(path)
        path, expected_digest = release.archive_beside(path), expected_digest or release.digest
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
                manifest = _extract(archive, path, folder)
        except (zipfile.BadZipFile, EOFError) as error:
            raise UserError(f"The archive {path} is corrupt ({error}). Copy or package it again.") from None
    return Unpacked(folder, manifest, digest)


def _extract(archive: zipfile.ZipFile, path: Path, folder: Path) -> Manifest:
    if MANIFEST_FILE not in archive.namelist():
        raise UserError(f"{path} has no {MANIFEST_FILE}, so tunedock did not make it. Use `tunedock package`.")
    wanted = [
        entry
        for entry in archive.infolist()
        if entry.filename == MANIFEST_FILE or (entry.filename.startswith(f"{MODEL_FOLDER}/") and not entry.is_dir())
    ]
    for entry in wanted:
        if entry.filename != MANIFEST_FILE and not _MODEL_FILE.fullmatch(entry.filename):
            raise UserError(f"{path} holds {entry.filename!r}, which is no part of a model. Package it again.")
    if sum(entry.file_size for entry in wanted) > 10 * path.stat().st_size:
        raise UserError(f"{path} unpacks to over ten times its size, which no model does. Package it again.")
    manifest = Manifest.from_json(archive.read(MANIFEST_FILE), f"The manifest of {path}")
    (folder / MODEL_FOLDER).mkdir(parents=True)
    for entry in wanted:
        with archive.open(entry) as source, (folder / entry.filename).open("wb") as target:
            shutil.copyfileobj(source, target, 2**20)
    return manifest

"""Opening a `.mar`: verified, and with nothing taken out of it that could run."""

import hashlib
import io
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

_CHUNK_BYTES = 2**20
_MODEL_FILE = re.compile(rf"{MODEL_FOLDER}/\w[\w.-]*\.(safetensors|json|txt|model|jinja)")


@dataclass(frozen=True)
class Unpacked:
    folder: Path
    manifest: Manifest
    digest: str

    @property
    def model_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*.safetensors"))


def weights_folder(folder: Path, manifest: Manifest) -> Path:
    """From an unpacked archive's model to where its whole weights are."""
    return folder if manifest.base_digest is None else folder.with_name(BASE_FOLDER)


def unpack(path: Path, folder: Path, expected_digest: str | None = None, base: Path | None = None) -> Unpacked:
    """Copies the manifest and the model into `folder`. `path` is an archive, or the release file beside one."""
    if path.suffix == ".json":
        release = Release.read(path)
        path, expected_digest = release.archive_beside(path), expected_digest or release.digest
    with _verified(path, expected_digest) as (archive, file):
        if MANIFEST_FILE not in archive.namelist():
            raise UserError(f"{path} has no {MANIFEST_FILE}, so it is no model's archive. Use `tunedock package`.")
        content = archive.read(MANIFEST_FILE)
        manifest = Manifest.from_json(content, f"The manifest of {path}")
        _extract(archive, file, folder / MODEL_FOLDER)
        (folder / MANIFEST_FILE).write_bytes(content)
    if manifest.base_digest is not None:
        base = base or base_path(path.parent, manifest.base_digest)
        if not base.is_file():
            raise UserError(f"{path} holds only an adapter, and its base model is not at {base}. Copy that file too.")
        with _verified(base, manifest.base_digest) as opened:
            _extract(*opened, folder / BASE_FOLDER)
    return Unpacked(folder, manifest, file.hash.hexdigest())


class _HashedFile(io.BufferedReader):
    """Hashes what is read in order, so that a large archive comes from its store only once."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self.path, self.hash, self._hashed = path, hashlib.sha256(), 0

    def read(self, size: int | None = -1) -> bytes:
        start, content = self.tell(), super().read(size)
        if start <= self._hashed < start + len(content):
            self.hash.update(content[self._hashed - start :])
            self._hashed = start + len(content)
        return content

    def hash_up_to(self, end: int) -> None:
        self.seek(self._hashed)
        while self._hashed < end and self.read(min(_CHUNK_BYTES, end - self._hashed)):
            pass


@contextmanager
def _verified(path: Path, expected_digest: str | None) -> Iterator[tuple[zipfile.ZipFile, _HashedFile]]:
    """The digest is checked on leaving, and a wrong one is reported in place of any other error."""
    if not path.is_file():
        raise UserError(f"There is no archive at {path}. Check the path, or build one with `tunedock package`.")
    with _HashedFile(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > 10 * path.stat().st_size:
                    raise UserError(
                        f"{path} unpacks to over ten times its size, which no model does. Package it again."
                    )
                yield archive, file
        except (zipfile.BadZipFile, EOFError) as error:
            raise UserError(f"The archive {path} is corrupt ({error}). Copy or package it again.") from None
        finally:
            file.hash_up_to(path.stat().st_size)
            if expected_digest not in (None, digest := file.hash.hexdigest()):
                raise UserError(
                    f"The archive {path} is corrupt: its SHA-256 is {digest}, and should be {expected_digest}. "
                    "Copy or package it again."
                ) from None


def _extract(archive: zipfile.ZipFile, file: _HashedFile, folder: Path) -> None:
    wanted = [each for each in archive.infolist() if each.filename.startswith(f"{MODEL_FOLDER}/") and not each.is_dir()]
    for entry in wanted:
        if not _MODEL_FILE.fullmatch(entry.filename):
            raise UserError(f"{file.path} holds {entry.filename!r}, which is no part of a model. Package it again.")
    folder.mkdir(parents=True)
    for entry in sorted(wanted, key=lambda entry: entry.header_offset):
        with archive.open(entry) as source, (folder / Path(entry.filename).name).open("wb") as target:
            file.hash_up_to(file.tell())
            shutil.copyfileobj(source, target, _CHUNK_BYTES)

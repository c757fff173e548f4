"""Building a `.mar` with torch-model-archiver, so that the same model always gives the same bytes."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import IO

import tunedock
import tunedock_serving
from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.model_folder import WEIGHT_FILES, has_safetensors
from tunedock_serving.archive import MANIFEST_FILE, MODEL_FOLDER
from tunedock_serving.torchserve import EPOCH, model_settings
from tunedock_training.models.base_model import BaseModel

_TORCHSERVE_MANIFEST = "MAR-INF/MANIFEST.json"
_REQUIREMENTS = ("torch", "transformers", "accelerate", "llguidance", "numba", "pydantic", "PyYAML", "jinja2")
_ENTRY_POINT = '''"""The entry point for a stock TorchServe."""

from tunedock_serving import handler


class Handler(handler.Handler):
    pass
'''


def build_archive(contents: Path, manifest: Manifest, scratch: Path) -> Path:
    """Turns the folder `contents`, which holds the model, into an archive in `scratch`."""
    manifest.write(contents / MANIFEST_FILE)
    # The archiver would copy the weights twice, so they are added after it.
    (aside := scratch / "weights").mkdir()
    weights = {
        f"{MODEL_FOLDER}/{path.name}": path.rename(aside / path.name)
        for path in list((contents / MODEL_FOLDER).glob(WEIGHT_FILES))
    }
    for package in (tunedock, tunedock_serving):
        source = Path(package.__path__[0])
        for module in source.rglob("*.py"):
            copy = contents / module.relative_to(source.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(module, copy)
    (scratch / "handler.py").write_text(_ENTRY_POINT)
    (scratch / "settings.yaml").write_text(json.dumps(model_settings(workers=1, batch_size=32, batch_delay_ms=2)))
    (scratch / "requirements.txt").write_text(
        "".join(f"{name}=={version(name).partition('+')[0]}\n" for name in _REQUIREMENTS)
    )

    # The archiver deletes whatever has the model's name in the temporary folder, so it gets one of its own.
    (scratch / "tmp").mkdir()
    result = subprocess.run(
        [
            *(sys.executable, "-m", "model_archiver.model_packaging", "--archive-format", "zip-store"),
            *("--model-name", manifest.name, "--version", "1", "--export-path", ".", "--extra-files", contents.name),
            *("--handler", "handler.py", "--config-file", "settings.yaml", "--requirements-file", "requirements.txt"),
        ],
        cwd=scratch,
        env=os.environ | {"TMPDIR": str(scratch.resolve() / "tmp")},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise UserError(f"torch-model-archiver failed ({cause}). Check that {scratch.parent} has free space.")
    shutil.rmtree(contents)
    built = scratch / f"{manifest.name}.mar"
    _normalise(built, weights, scratch / ".candidate.mar")
    built.unlink()
    return scratch / ".candidate.mar"


def build_base_archive(base: BaseModel, archive: Path, links: Path) -> None:
    """The base model's own files, so that every adapter for it gets the same bytes. `links` stands in for a copy."""
    files = sorted(
        [
            *base.folder.glob("model*.safetensors*"),
            *base.folder.glob("config.json"),
            *base.folder.glob("generation_config.json"),
        ]
    )
    if not has_safetensors(base.folder):
        raise UserError(f"{base.name} has only pickled weights, which no archive holds. Pass --no-adapter-only.")
    links.mkdir()
    with zipfile.ZipFile(archive, "w") as target:
        for path in files:
            (links / path.name).symlink_to(path)
            with path.open("rb") as content:
                _add(target, f"{MODEL_FOLDER}/{path.name}", content, path.stat().st_size)


def _normalise(source: Path, more: dict[str, Path], target: Path) -> None:
    """Copies an archive, and moves `more` into it: in order, and without the times and modes of this machine."""
    with zipfile.ZipFile(source) as built, zipfile.ZipFile(target, "w") as normal:
        for name in sorted([*built.namelist(), *more]):
            if name in more:
                with more[name].open("rb") as file:
                    _add(normal, name, file, more[name].stat().st_size)
                more[name].unlink()
            elif name == _TORCHSERVE_MANIFEST:
                text = json.dumps(json.loads(built.read(name)) | {"createdOn": EPOCH}).encode()
                _add(normal, name, io.BytesIO(text), len(text))
            else:
                with built.open(name) as content:
                    _add(normal, name, content, built.getinfo(name).file_size)


def _add(archive: zipfile.ZipFile, name: str, content: IO[bytes], size: int) -> None:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o100644 << 16
    entry.file_size = size  # From this, zipfile knows whether the entry needs 64-bit sizes.
    with archive.open(entry, "w") as copy:
        shutil.copyfileobj(content, copy, 2**20)

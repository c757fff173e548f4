"""Running the command line, and writing the files that it takes."""

import contextlib
import csv
import hashlib
import io
import json
import sys
import time
import zipfile
from pathlib import Path

import yaml

from tests.support.models import REVIEWS
from tunedock.cli import main

TUNEDOCK = str(Path(sys.executable).with_name("tunedock"))


def _call(arguments):
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        status = main([str(argument) for argument in arguments])
    return status, output.getvalue(), errors.getvalue()


def tunedock(*arguments):
    """Runs a command that should work, and returns its standard output."""
    status, output, errors = _call(arguments)
    assert status == 0, errors
    return output


def refusal(*arguments):
    """Runs a command that should be refused, and returns the message."""
    status, output, errors = _call(arguments)
    assert (status, output) == (1, "")
    return errors[errors.index("error: ") :]


def predictions(model, file, *options):
    return [json.loads(line) for line in tunedock("predict", model, file, *options).splitlines()]


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_recipe(folder, base_model="unused", data=None, **training):
    recipe = {
        "name": "sentiment",
        "task": "classification",
        "base_model": str(base_model),
        "data": {key: str(value) for key, value in ({"train": REVIEWS} | (data or {})).items()},
        "training": training,
    }
    path = folder / "recipe.yaml"
    path.write_text(yaml.safe_dump(recipe))
    return path


def package(model, out, *options):
    """Returns the release file."""
    lines = tunedock("package", model, "--out", out, *options).splitlines()
    return Path(next(line for line in lines if line.startswith("release: ")).removeprefix("release: "))


def archive_of(release_file):
    release = json.loads(release_file.read_text())
    return release_file.with_name(f"{release['name']}-{release['digest'][:12]}.mar")


def digest_of(release_file):
    return json.loads(release_file.read_text())["digest"]


def release_with(release_file, content, folder):
    """A release whose archive is `content`, with the right digest."""
    folder.mkdir(parents=True, exist_ok=True)
    changed = folder / release_file.name
    update = {"digest": hashlib.sha256(content).hexdigest(), "size": len(content)}
    changed.write_text(json.dumps(json.loads(release_file.read_text()) | update))
    archive_of(changed).write_bytes(content)
    return changed


def edited_archive(release_file, entries):
    """The bytes of a well-formed archive in which `entries` are replaced or added."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(archive_of(release_file)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name, content in ({name: source.read(name) for name in source.namelist()} | entries).items():
            target.writestr(name, content)
    return buffer.getvalue()


def with_other_weights(release_file, other_release_file, folder):
    """A release that is sound in every way but its probes."""
    weights = "model/model.safetensors"
    with zipfile.ZipFile(archive_of(other_release_file)) as other:
        return release_with(release_file, edited_archive(release_file, {weights: other.read(weights)}), folder)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result

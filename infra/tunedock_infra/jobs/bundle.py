"""What a job is made from: a recipe and every local file that it names, under a name that follows their content."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml

from tunedock.errors import UserError
from tunedock.files import file_digest, visible_files
from tunedock.model_folder import model_files, require_model_folder
from tunedock.recipe import HUB_PREFIX, Recipe
from tunedock.schema import Name, Stored

Command = Literal["train", "tune"]
MOUNT = "/job"
"""Where every pod of a job sees its folder."""
SCRIPT, LOG, RUN = "job.sh", "job.log", "run"
JOB_NAME = r"[a-z][a-z0-9-]*-[0-9a-f]{10}"


class JobRecord(Stored):
    """Lies beside the job's folder, out of its pods' reach. It is written once all the inputs are there."""

    name: Name
    command: Command
    ray: bool
    base_model: str
    """As the sender's machine knows it."""


@dataclass(frozen=True)
class Bundle:
    job: str
    record: JobRecord
    files: dict[str, Path | bytes]
    """By their paths in the job's folder."""


def bundle_recipe(recipe: Recipe, command: Command) -> Bundle:
    files: dict[str, Path | bytes] = {}
    values = recipe.model_dump(mode="json", exclude_unset=True)
    for role, source in recipe.data.files().items():
        values["data"][role] = _add_data(files, f"inputs/{role}", source)
    if schema := recipe.generation.schema_file:
        values["generation"]["schema"] = _add_data(files, "inputs/schema", schema)
    if (folder := Path(recipe.base_model)).is_dir():
        values["base_model"] = _add_model(files, folder)
    files["recipe.yaml"] = yaml.safe_dump(values).encode()
    # The log is kept in the store because a pod's own goes with its node, which goes when the job ends.
    files[SCRIPT] = (
        "set -o pipefail\n"
        f"tunedock {command} {MOUNT}/recipe.yaml --out {MOUNT}/{RUN} 2>&1 >/dev/null | tee -a {MOUNT}/{LOG}\n"
    ).encode()
    contents = [(name, file_digest(each) if isinstance(each, Path) else each) for name, each in sorted(files.items())]
    # KubeRay takes names of up to 47 characters.
    job = f"{recipe.name[:36].rstrip('-')}-{hashlib.sha256(repr(contents).encode()).hexdigest()[:10]}"
    on_ray = recipe.training.strategy == "ray"
    return Bundle(job, JobRecord(name=recipe.name, command=command, ray=on_ray, base_model=recipe.base_model), files)


def _add_data(files: dict[str, Path | bytes], place: str, source: Path) -> str:
    """Returns what the sent recipe calls it."""
    if str(source).startswith(HUB_PREFIX):
        name, colon, split = str(source).removeprefix(HUB_PREFIX).partition(":")
        if not Path(name).is_absolute():
            return source.as_posix()
        _add_folder(files, place, Path(name), visible_files(Path(name)))
        return f"{HUB_PREFIX}{place}{colon}{split}"
    if source.is_dir():
        return _add_folder(files, place, source, visible_files(source))
    if not source.is_file():
        raise UserError(
            f"There is no file at {source}. Check the path; in a recipe, it starts from the recipe's folder."
        )
    files[sent := f"{place}/{_portable(source.name)}"] = source
    return sent


def _add_model(files: dict[str, Path | bytes], folder: Path) -> str:
    require_model_folder(folder)
    return _add_folder(files, f"inputs/model/{_portable(folder.name)}", folder, model_files(folder))


def _add_folder(files: dict[str, Path | bytes], place: str, folder: Path, paths: list[Path]) -> str:
    files |= {f"{place}/{path.relative_to(folder).as_posix()}": path for path in paths}
    return place


def _portable(name: str) -> str:
    """A file share refuses some characters, and drops a final dot."""
    return re.sub(r"[^\w.-]|\.$", "_", name)

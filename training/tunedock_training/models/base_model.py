"""Finding a pretrained model on disk or on the hub, and pinning what was found."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import errors, snapshot_download

from tunedock.errors import UserError
from tunedock.files import file_digest
from tunedock.model_folder import ADAPTER_CONFIG, MODEL_FILES, has_safetensors, model_files, require_model_folder
from tunedock_training.models.peft_folders import adapter_base, merged_folder

SETFIT_HEAD = "model_head.pkl"
"""Never opened. That it is there shows what the model is."""
_SHALLOW_FILES = ("*.json", "*.txt", "*.model", "model*.safetensors")


@dataclass(frozen=True)
class BaseModel:
    folder: Path
    name: str
    """The hub id, or the folder's name without its path."""
    revision: str
    """The hub commit, or a hash of the folder's files."""
    shallow_revision: str | None = None
    """A folder's hash as runs of formats 1 and 2 record it, without its subfolders and its chat template."""


def fetch_base_model(source: str, revision: str | None = None) -> BaseModel:
    """A PEFT adapter is merged into its own base model."""
    base = _from_folder(Path(source).resolve()) if Path(source).is_dir() else _from_hub(source, revision)
    if not (base.folder / ADAPTER_CONFIG).is_file():
        return base
    named = adapter_base(base.folder)
    try:
        below = fetch_base_model(*named)
    except UserError as error:
        raise UserError(
            f"{source} has a PEFT adapter, whose base model is needed to apply it or to tell that it is merged. "
            f"{error} Or correct base_model_name_or_path in its {ADAPTER_CONFIG}; if it is merged, remove that file."
        ) from None
    both = hashlib.sha256(f"{base.revision} {below.revision}".encode()).hexdigest()
    return BaseModel(
        merged_folder(base.folder, below.folder), base.name, both if Path(source).is_dir() else base.revision
    )


def _from_hub(model_id: str, revision: str | None) -> BaseModel:
    folder = _download(model_id, revision, [*MODEL_FILES, SETFIT_HEAD])
    if not has_safetensors(folder):
        # Some long-standing hub models have only this form. torch reads it with a loader that builds only tensors.
        _download(model_id, folder.name, ["pytorch_model*.bin"])
    return BaseModel(folder, model_id, folder.name)


def _from_folder(folder: Path) -> BaseModel:
    require_model_folder(folder)
    lines = {path: f"{file_digest(path)} {path.relative_to(folder).as_posix()}\n" for path in model_files(folder)}
    shallow = [line for path, line in lines.items() if path.parent == folder and any(map(path.match, _SHALLOW_FILES))]
    hashes = (hashlib.sha256("".join(each).encode()).hexdigest() for each in (lines.values(), shallow))
    return BaseModel(folder, folder.name, *hashes)


def _download(model_id: str, revision: str | None, patterns: list[str]) -> Path:
    try:
        return Path(
            snapshot_download(model_id, revision=revision, allow_patterns=patterns, ignore_patterns=["[!0-9]*/*"])
        )
    except errors.HFValidationError:
        raise UserError(f"{model_id} is neither a folder nor a hub id such as FacebookAI/roberta-base.") from None
    except (errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{model_id} is not a folder, and the hub did not supply it ({cause}). "
            "Check the name, the revision and the network; a private or gated model needs HF_TOKEN."
        ) from None

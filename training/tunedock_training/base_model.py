"""Finding a pretrained model on disk or on the hub, and pinning what was found."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import errors, snapshot_download

from tunedock.errors import UserError
from tunedock.files import file_digest
from tunedock.model_folder import WEIGHT_FILES, has_safetensors, require_model_folder

_MODEL_FILES = ["*.json", "*.txt", "*.model", WEIGHT_FILES]


@dataclass(frozen=True)
class BaseModel:
    folder: Path
    name: str
    """The hub id, or the folder's name without its path."""
    revision: str
    """The hub commit, or a hash of the folder's files."""


def fetch_base_model(source: str, revision: str | None = None) -> BaseModel:
    folder = Path(source)
    if folder.is_dir():
        return _from_folder(folder.resolve())
    folder = _download(source, revision, [*_MODEL_FILES, "*.jinja", "[0-9]_*/model.safetensors"])
    if not has_safetensors(folder):
        # Some long-standing hub models have only this form. torch reads it with a loader that builds only tensors.
        _download(source, folder.name, ["pytorch_model*.bin"])
    return BaseModel(folder, source, folder.name)


def _from_folder(folder: Path) -> BaseModel:
    require_model_folder(folder)
    files = sorted(path for pattern in _MODEL_FILES for path in folder.glob(pattern))
    listing = "".join(f"{file_digest(path)} {path.name}\n" for path in files)
    return BaseModel(folder, folder.name, hashlib.sha256(listing.encode()).hexdigest())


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

"""What counts as a model folder, for training here and for sending it to a stack."""

from pathlib import Path

from tunedock.errors import UserError

WEIGHT_FILES = "model*.safetensors"


def has_safetensors(folder: Path) -> bool:
    return any(folder.glob(WEIGHT_FILES))


def require_model_folder(folder: Path) -> None:
    if not (folder / "config.json").is_file() or not has_safetensors(folder):
        raise UserError(
            f"{folder} is not a model folder: it needs config.json and model.safetensors (pickled weights are not "
            "read). Save the model there with save_pretrained."
        )

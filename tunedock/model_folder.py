"""What counts as a model folder, for training here and for sending it to a stack."""

from pathlib import Path

from tunedock.errors import UserError

WEIGHT_FILES = "model*.safetensors"
ADAPTER_WEIGHTS, ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"
MODEL_FILES = (
    *("*.json", "*.txt", "*.model", "*.jinja", "*.codes", "*.spm", "*.tiktoken", WEIGHT_FILES, ADAPTER_WEIGHTS),
    *("[0-9]_*/*.json", "[0-9]_*/model.safetensors"),
)
"""All that decides a model's answers. Weights in other formats, and whatever else lies in its folder, do not."""


def model_files(folder: Path) -> list[Path]:
    return sorted({path for pattern in MODEL_FILES for path in folder.glob(pattern)})


def has_safetensors(folder: Path) -> bool:
    return any(folder.glob(WEIGHT_FILES))


def require_model_folder(folder: Path) -> None:
    is_whole = (folder / "config.json").is_file() and has_safetensors(folder)
    if not is_whole and not all((folder / name).is_file() for name in (ADAPTER_WEIGHTS, ADAPTER_CONFIG)):
        raise UserError(
            f"{folder} is not a model folder: it needs config.json and model.safetensors, or a PEFT adapter's "
            f"{ADAPTER_CONFIG} and {ADAPTER_WEIGHTS} (pickled weights are not read). Save it with save_pretrained."
        )

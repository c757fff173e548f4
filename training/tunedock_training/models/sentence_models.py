"""Reading the files in which a sentence-transformers model describes itself."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file

from tunedock.errors import UserError
from tunedock.manifest import Embedding
from tunedock_serving.predictors.loading import load_config
from tunedock_training.models.base_model import BaseModel

# Older models have one flag for each mode, and join the results in this order.
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


class SentenceModel(NamedTuple):
    settings: Embedding
    dense: dict[str, torch.Tensor]
    max_length: int | None


def architecture_of(folder: Path) -> str:
    return str((load_config(folder).architectures or [""])[0])


def is_decoder(folder: Path) -> bool:
    return architecture_of(folder).endswith(("ForCausalLM", "LMHeadModel"))


def declared_kind(folder: Path) -> str | None:
    """Which of sentence-transformers' classes saved it."""
    kind: str | None = _read(folder / "config_sentence_transformers.json").get("model_type")
    return kind


def saved_name(folder: Path) -> str:
    """What the model was loaded as before it was saved here, if its config says."""
    return "/" + str(_read(folder / "config.json").get("_name_or_path", "")).rpartition("/")[2]


def read_pooling(folder: Path) -> list[Any]:
    """A plain transformer gets what sentence-transformers would give it."""
    for module in _read(folder / "modules.json"):
        if module["type"].endswith(".Pooling") and (
            config := _read(folder / Path(module["path"]).name / "config.json")
        ):
            flagged = [mode for flag, mode in _POOLING_FLAGS.items() if config.get(f"pooling_mode_{flag}")]
            modes = config.get("pooling_mode", flagged)
            return [modes] if isinstance(modes, str) else list(modes)
    return ["lasttoken" if is_decoder(folder) else "mean"]


def read_sentence_model(base: BaseModel) -> SentenceModel:
    whole, transformer = (
        _read(base.folder / name) for name in ("config_sentence_transformers.json", "sentence_bert_config.json")
    )
    values: dict[str, Any] = {
        "pooling": read_pooling(base.folder),
        "dense_activations": [],
        "normalize": False,
        "dimensions": whole.get("truncate_dim"),
        "lower_case": transformer.get("do_lower_case", False),
        "prompts": whole.get("prompts") or {},
        "default_prompt": whole.get("default_prompt_name"),
    }
    dense: dict[str, torch.Tensor] = {}
    for at, module in enumerate(_read(base.folder / "modules.json")):
        kind, folder = module["type"].rpartition(".")[2], base.folder / Path(module["path"]).name
        if not module["type"].startswith("sentence_transformers.") or values["normalize"]:
            kind = module["type"]
        config = _read(folder / "config.json")
        match kind:
            case "Transformer" if at == 0 and not module["path"]:
                pass
            case "Pooling" if at == 1 and config:
                values["include_prompt"] = config.get("include_prompt", True)
            case "Dense" if at > 1 and (folder / "model.safetensors").is_file() and not config.get("use_residual"):
                weights, number = load_file(folder / "model.safetensors"), len(values["dense_activations"])
                dense[f"{number}.weight"] = weight = weights["linear.weight"].float()
                dense[f"{number}.bias"] = weights.get("linear.bias", torch.zeros(len(weight))).float()
                values["dense_activations"].append(config["activation_function"].rpartition(".")[2])
            case "Normalize":
                values["normalize"] = True
            case _:
                raise UserError(
                    f"Step {at} of {base.name} is {module['type']}, which tunedock cannot run there. Use a model made "
                    "of a Transformer, a Pooling, any Dense layers with safetensors weights, and perhaps a Normalize."
                )
    return SentenceModel(Embedding.parse(values, base.name), dense, transformer.get("max_seq_length"))


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is not JSON ({error}). Restore it.") from None

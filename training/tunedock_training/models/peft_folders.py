"""A folder with a PEFT adapter, made into a plain model folder that lasts as long as this process."""

import atexit
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftModel
from safetensors.torch import load_file

from tunedock.errors import UserError
from tunedock.model_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, has_safetensors, model_files
from tunedock_serving.engine.stored_weights import is_large
from tunedock_serving.predictors.loading import load_config, load_tokenizer, load_weights, require_all
from tunedock_serving.predictors.storage import load_causal_lm, save_weights
from tunedock_training.models.merging import merge_and_unload

_CLASSES = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "CAUSAL_LM": "AutoModelForCausalLM",
    "FEATURE_EXTRACTION": "AutoModel",
}


def adapter_base(folder: Path) -> tuple[str, str | None]:
    """The source and the revision of its base model. A relative path may start from beside the adapter."""
    if (folder.parent / "run.json").is_file():
        raise UserError(f"{folder} is only a part of a run. Pass {folder.parent}.")
    settings = _settings(folder)
    source = str(settings.get("base_model_name_or_path") or "")
    if source and not Path(source).is_dir() and (folder.parent / source).is_dir():
        source = str(folder.parent / source)
    if not source or Path(source).resolve() == folder.resolve():
        raise UserError(
            f"{folder / ADAPTER_CONFIG} names no other model as its base. Set its base_model_name_or_path, or if the "
            "adapter is merged into the weights beside it, remove that file."
        )
    return source, settings.get("revision")


def merged_folder(folder: Path, base: Path) -> Path:
    """Weights beside the adapter are used as they are, unless they are still those of the base model."""
    plain = Path(tempfile.mkdtemp(prefix="tunedock-"))
    atexit.register(shutil.rmtree, plain, ignore_errors=True)
    has_tokenizer = (folder / "tokenizer_config.json").is_file()
    for source in (folder, base):
        for path in model_files(source):
            link = plain / path.relative_to(source)
            is_weights = path.parent == source and path.name.startswith(("adapter_", "model.", "model-"))
            if (
                not is_weights
                and not link.exists()
                and (source == folder or not has_tokenizer or _is_not_tokenizers(path))
            ):
                link.parent.mkdir(exist_ok=True)
                shutil.copyfile(path, link)
    model = _merged(folder, base, plain)
    if is_large(model):
        save_weights(model, plain)
    else:
        model.save_pretrained(plain)  # In float32, since no gate compares this merge with the adapter.
    return plain


def _merged(folder: Path, base: Path, plain: Path) -> Any:
    settings, config = _settings(folder), load_config(plain)
    if not (folder / ADAPTER_WEIGHTS).is_file():
        raise UserError(f"{folder} has no {ADAPTER_WEIGHTS} (pickled weights are not read). Save the adapter again.")
    weights = {
        key.removeprefix("base_model.model."): value for key, value in load_file(folder / ADAPTER_WEIGHTS).items()
    }
    task = settings.get("task_type")
    kind = _CLASSES.get(task) if task else (config.architectures or ["AutoModel"])[0]
    if kind is None or "virtual" in str(settings.keys()):
        raise UserError(f"{folder} is a {settings.get('peft_type')} adapter for {task}, which tunedock cannot serve.")
    model_class = getattr(transformers, kind)
    outputs = [
        value
        for key, value in weights.items()
        if key.endswith(("classifier.weight", "out_proj.weight", "score.weight"))
    ]
    if task == "SEQ_CLS" and outputs and (labels := min(map(len, outputs))) != config.num_labels:
        config.num_labels = labels
    load = load_causal_lm if "CausalLM" in kind else partial(load_weights, model_class)
    model, absent = load(base, config=config)
    if has_safetensors(folder):
        for path in folder.glob("model*.safetensors*"):
            (plain / path.name).symlink_to(path)
        own, lacking = load(plain, config=config)
        for path in plain.glob("model*.safetensors*"):
            path.unlink()
        adapted = {key.partition(".lora_")[0] + ".weight" for key in weights if ".lora_" in key}
        before, after = model.state_dict(), own.state_dict()
        # A copy in 16 bits is still the base model.
        if not all(torch.equal(before[key].bfloat16(), after[key].bfloat16()) for key in adapted & before.keys()):
            require_all([name for name in lacking if "pooler." not in name], folder)
            return own
    require_all(
        [name for name in absent if name not in weights and (task == "SEQ_CLS" or "pooler." not in name)], folder
    )
    if (tokens := len(load_tokenizer(plain))) > len(model.get_input_embeddings().weight) and _has_embeddings(weights):
        model.resize_token_embeddings(tokens)
    return _apply(model, folder, weights)


def _apply(model: Any, folder: Path, weights: dict[str, torch.Tensor]) -> Any:
    """PEFT passes over weights whose names it does not know, which would leave the base model answering."""
    modules = dict(model.named_modules())
    if stray := next((key for key in weights if ".lora_" in key and key.partition(".lora_")[0] not in modules), None):
        raise UserError(
            f"The adapter in {folder} does not fit its base model, which has no {stray}. Name the right one."
        )
    try:
        return merge_and_unload(PeftModel.from_pretrained(model, str(folder), torch_device="cpu"))
    except (ValueError, RuntimeError, NotImplementedError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"The adapter in {folder} cannot be merged ({cause}). Merge it with PEFT, and save that."
        ) from None


def _has_embeddings(weights: dict[str, torch.Tensor]) -> bool:
    return any("embed" in key and "lora_" not in key for key in weights)


def _is_not_tokenizers(path: Path) -> bool:
    return not path.name.startswith(("tokenizer", "vocab", "merges", "special_tokens", "added_tokens", "chat_template"))


def _settings(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / ADAPTER_CONFIG).read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{folder / ADAPTER_CONFIG} is not a JSON object ({error}). Restore it.") from None

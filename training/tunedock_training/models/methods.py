"""Which weights learn, found from a model's structure so that no architecture needs settings of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors import SafetensorError, safe_open
from torch import nn
from transformers.pytorch_utils import Conv1D

from tunedock.errors import UserError
from tunedock.model_folder import ADAPTER_WEIGHTS
from tunedock.recipe import Training
from tunedock_serving.engine.architectures import layers_of
from tunedock_serving.predictors.storage import save_weights
from tunedock_training.models.base_model import BaseModel


def apply_method(model: Any, training: Training, head: Sequence[str] = ()) -> Any:
    """Returns the model to train. The modules named in `head` always learn."""
    layers = list(layers_of(model))
    if training.freeze_layers > len(layers):
        raise UserError(f"training.freeze_layers is {training.freeze_layers}; this model allows up to {len(layers)}.")
    frozen: list[nn.Module] = layers[: training.freeze_layers]

    if training.method.endswith("lora"):
        candidates = layers[training.freeze_layers :] if layers else [model.base_model]
        open_modules = {module for layer in candidates for module in layer.modules()}
        targets = {
            name: module
            for name, module in model.named_modules()
            if module in open_modules and isinstance(module, nn.Linear | Conv1D) and name not in head
        }
        if not targets:
            raise UserError("training.freeze_layers freezes every layer. Lower it, or use `method: head`.")
        config = LoraConfig(
            r=training.lora.rank,
            lora_alpha=training.lora.alpha,
            lora_dropout=training.lora.dropout,
            target_modules=list(targets),
            modules_to_save=list(head) or None,
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in targets.values()),
        )
        return get_peft_model(model, config)

    if training.method == "head":
        frozen = [model.base_model]
    elif training.freeze_embeddings:
        frozen += [child for name, child in model.base_model.named_children() if _embeds(name, child)]
    for module in frozen:
        module.requires_grad_(False)
    for name in head:
        model.get_submodule(name).requires_grad_(True)
    return model


def frozen_layers(model: Any, training: Training) -> list[nn.Module]:
    """The layers whose output cannot change, because nothing in or before them learns."""
    if training.method == "full" and not training.freeze_embeddings:
        return []
    layers = list(layers_of(model))
    return layers if training.method == "head" else layers[: training.freeze_layers]


def without_peft(model: Any) -> Any:
    """The transformers model, with any adapters still in it."""
    return model.get_base_model() if isinstance(model, PeftModel) else model


def save_trained(model: Any, base: BaseModel, folder: Path) -> None:
    """LoRA leaves a standard PEFT adapter with the head inside it, and the other methods a whole model."""
    if isinstance(model, PeftModel):
        model.peft_config["default"].base_model_name_or_path = base.name
        model.save_pretrained(str(folder), save_embedding_layers=False)
        model.config.save_pretrained(folder)
        (folder / "README.md").unlink(missing_ok=True)
    else:
        save_weights(model, folder)


def attach_adapter(model: Any, folder: Path) -> PeftModel:
    """PEFT passes over weights whose names it does not know, which would leave the base model answering."""
    config = LoraConfig.from_pretrained(str(folder))
    config.base_model_name_or_path = model.name_or_path
    adapted = get_peft_model(model, config)
    expected = set(get_peft_model_state_dict(adapted, save_embedding_layers=False))
    try:
        with safe_open(folder / ADAPTER_WEIGHTS, "pt") as file:
            differing = sorted(expected ^ set(file.keys()))
    except SafetensorError as error:
        raise UserError(f"{folder / ADAPTER_WEIGHTS} is corrupt ({error}). Restore it, or train again.") from None
    if differing:
        raise UserError(
            f"{folder / ADAPTER_WEIGHTS} does not fit its model: {', '.join(differing[:2])} is on only one side. "
            "Restore the file, or train again."
        )
    adapted.load_adapter(str(folder), "default", torch_device="cpu")
    return adapted


def head_of(model: Any, new_weights: Sequence[str]) -> list[str]:
    """Every module outside the backbone that has weights, and those inside it that start out random."""
    outside = [
        name
        for name, child in model.named_children()
        if child is not model.base_model and any(True for _ in child.parameters())
    ]
    inside = {name.rpartition(".")[0] for name in new_weights if name.partition(".")[0] not in outside}
    return [*outside, *sorted(inside)]


def _embeds(name: str, module: nn.Module) -> bool:
    return isinstance(module, nn.Embedding) or "embed" in name

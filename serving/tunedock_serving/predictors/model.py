"""A model as transformers has it. Training changes one of these, and a predictor is built from one."""

from copy import deepcopy
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn

from tunedock.manifest import Manifest
from tunedock_serving.engine.copying import share_weights
from tunedock_serving.engine.stored_weights import place


class Head(Protocol):
    """Weights that are no part of the transformers model, and are saved in a file of their own."""

    def save(self, folder: Path) -> None: ...


class Model:
    def __init__(
        self,
        module: Any,
        tokenizer: Any,
        manifest: Manifest,
        head: Head | None = None,
        device: str | None = None,
        *,
        resident: bool = True,
    ) -> None:
        """`module` is transformers' model, perhaps in PEFT's wrapper. Unless `resident`, a large one stays mapped."""
        self._resident = resident
        self.module, self.tokenizer, self.manifest, self.head = module.eval(), tokenizer, manifest, head
        self.to(device or default_device())

    @property
    def device(self) -> torch.device:
        return torch.device(self.module.device)

    @property
    def is_4bit(self) -> bool:
        return bool(getattr(self.module, "is_loaded_in_4bit", False))

    def to(self, device: str, dtype: torch.dtype = torch.float32) -> None:
        """`dtype` is that of its arithmetic. A model in 4 bits stays where it was loaded."""
        place(self.module, str(self.device) if self.is_4bit else device, dtype, resident=self._resident)
        if isinstance(self.head, nn.Module):
            self.head.to(device)

    def copy(self) -> Model:
        """It shares this model's weights until either is moved or cast."""
        module, head = share_weights(self.module), deepcopy(self.head)
        return Model(module, self.tokenizer, self.manifest, head, str(self.device), resident=self._resident)

    def update_manifest(self, **facts: Any) -> None:
        self.manifest = self.manifest.model_copy(update=facts)

    def save_tokenizer_and_head(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        if self.head is not None:
            self.head.save(folder)


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"

"""A classifier's head that scores a text by the cosine of its standardised vector with one vector for each label."""

from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import normalize

from tunedock.errors import UserError

HEAD_FILE = "head.safetensors"


class CosineHead(nn.Module):
    scale: Tensor
    means: Tensor
    """Each label's mean vector, not standardised, and over its length."""

    def __init__(self, labels: int, width: int, scale: float = 1) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.offset = nn.Parameter(torch.zeros(width))
        self.weight = nn.Parameter(normalize(torch.randn(labels, width)))
        self.bias = nn.Parameter(torch.zeros(labels))
        self.register_buffer("scale", torch.full([labels], float(scale)))
        self.register_buffer("means", torch.zeros(labels, width))

    def directions(self, vectors: Tensor) -> Tensor:
        return normalize(vectors.float() * self.gain + self.offset)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.directions(vectors) @ normalize(self.weight.float()).T * self.scale + self.bias

    def nearness(self, vectors: Tensor) -> Tensor:
        """Standardising takes away what all labels share, which is just what a text that fits none of them lacks."""
        return (normalize(vectors.float()) @ self.means.T).amax(1)

    def save(self, folder: Path) -> None:
        save_file(self.state_dict(), folder / HEAD_FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            weights = load_file(folder / HEAD_FILE)
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"Cannot read the model's head in {folder} ({error}). Restore it, or train again."
            ) from None
        head = cls(*weights["weight"].shape)
        head.load_state_dict(weights)
        return head

"""The GPUs of one node or endpoint VM, as far as choosing an engine goes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpus:
    name: str
    count: int
    gib: float
    """The nominal memory of each."""
    has_bfloat16: bool
    driver: int
    """The major version of NVIDIA's driver."""
    forward_compatible: bool = False
    """Whether the vLLM image's own CUDA libraries can make up for an old driver."""
    is_partial: bool = False
    """Whether each is a vGPU with a fraction of a card."""
    time_slices: int = 1

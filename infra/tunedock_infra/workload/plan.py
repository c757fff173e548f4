"""How a model is to run, once its `auto` settings are decided."""

from dataclasses import dataclass
from typing import Literal

from tunedock.engines import Engine
from tunedock.manifest import Precision


@dataclass(frozen=True)
class Plan:
    engine: Literal["auto", Engine] = "embedded"
    """With `auto`, only the pod can tell, so it has to have room for either."""
    precision: Precision = "float32"
    """On a GPU."""
    why_not_vllm: str | None = None
    """For a generator on a GPU that `auto` keeps on the embedded engine."""
    overrides_serve: bool = False
    """Whether `serve` is told the engine. An image of an earlier version would refuse that option."""

    @property
    def may_use_vllm(self) -> bool:
        return self.engine != "embedded"

    @property
    def may_use_embedded(self) -> bool:
        return self.engine != "vllm"

"""Everything that a stack is built from, once it has been read and checked."""

import re
from dataclasses import dataclass

from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.workload.model import Model


@dataclass(frozen=True)
class Settings:
    stack: str
    config: StackConfig
    models: list[Model]

    @property
    def slug(self) -> str:
        """The stack's name, as it can stand in the names of resources."""
        return re.sub(r"[^a-z0-9]+", "-", f"tunedock-{self.stack.lower()}")[:39].strip("-")

    @property
    def namespace(self) -> str:
        return self.config.namespace or self.slug

    @property
    def workloads(self) -> list[Model]:
        return [each for model in self.models for each in model.with_canary]

    @property
    def flavors(self) -> list[str]:
        return sorted({model.flavor for model in self.workloads})

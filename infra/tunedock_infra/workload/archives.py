"""Uploading the archives of a stack's models."""

import pulumi

from tunedock_infra.resources import Archive
from tunedock_infra.workload.model import Model


class Archives:
    """Puts models' files in one store. A base model goes up once, however many adapters name it."""

    def __init__(
        self,
        store: pulumi.Input[str],
        source: str | None,
        sibling: pulumi.Input[str] | None = None,
        parent: pulumi.Resource | None = None,
    ) -> None:
        self._places, self._sibling, self._parent = (store, source), sibling, parent
        self._bases: dict[str, Archive] = {}

    def add(self, model: Model, parent: pulumi.Resource) -> list[Archive]:
        own, *bases = model.files
        for base in bases:
            if base.digest not in self._bases:
                name = f"base--{base.digest[:12]}"
                self._bases[base.digest] = Archive(name, base, *self._places, self._parent, self._sibling)
        shared = [self._bases[base.digest] for base in bases]
        return [Archive(model.workload, own, *self._places, parent, self._sibling), *shared]

"""Getting an archive into a store from wherever it is."""

from dataclasses import dataclass
from pathlib import Path

from tunedock.errors import UserError
from tunedock_infra.stores.base import Store


@dataclass(frozen=True)
class Upload:
    digest: str
    store: Store
    local: Path

    def check(self) -> None:
        """Raises unless the archive is somewhere. It reads no archive, so that a preview stays quick."""
        if not self.local.is_file() and not self.store.has(self.digest):
            raise self._not_found()

    def run(self) -> None:
        if self.store.is_intact(self.digest):
            return
        if not self.local.is_file():
            raise self._not_found()
        self.store.put(self.local, self.digest)

    def _not_found(self) -> UserError:
        return UserError(
            f"There is no intact archive {self.digest[:12]} in the store {self.store}, and none at {self.local}. "
            "Put it there, or run `tunedock package` again."
        )

"""Getting an archive into a store from wherever it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tunedock.errors import UserError
from tunedock_infra.clients.stores.base import Store


@dataclass(frozen=True)
class Upload:
    digest: str
    local: Path
    sources: Sequence[Store] = ()
    """Other stores, such as that of the stack from which a release is promoted."""

    def check(self, store: Store | None) -> None:
        """Raises unless the archive is somewhere, without reading it. In a first preview there is no store yet."""
        if not self.local.is_file() and not any(each.has(self.digest) for each in (store, *self.sources) if each):
            raise self._not_found(store)

    def run(self, store: Store) -> bool:
        """Returns whether anything had to be copied."""
        if store.is_intact(self.digest):
            return False
        if self.local.is_file():
            store.put(self.local, self.digest)
        elif source := next((each for each in self.sources if each.has(self.digest)), None):
            store.receive(source.content(self.digest), self.digest)
        else:
            raise self._not_found(store)
        return True

    def _not_found(self, store: Store | None) -> UserError:
        places = "".join(f", nor in {each}" for each in (store, *self.sources) if each)
        return UserError(
            f"There is no intact archive {self.digest[:12]} at {self.local}{places}. "
            "Run `tunedock push` on the machine that packaged it, or name the store that has it as source_store."
        )

"""What `serve` needs of whatever runs the model."""

from typing import Protocol

from tunedock_serving.gateway.routes import TaskRoutes


class Backend(Protocol):
    @property
    def routes(self) -> TaskRoutes: ...

    @property
    def facts(self) -> dict[str, str]:
        """For `/readyz`, once it has started: the device, the precision, and a generator's engine."""

    @property
    def has_started(self) -> bool:
        """Whether all of its processes are up and have passed the probes."""

    @property
    def can_answer(self) -> bool:
        """Whether any is."""

    def failure(self) -> str | None:
        """Why it will never answer again, if that is so."""

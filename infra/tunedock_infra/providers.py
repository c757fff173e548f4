"""Pulumi's dynamic providers. Stack state names this module and its classes, so neither may move or be renamed.

Deleting any of these resources but an endpoint's traffic only forgets it. In particular an archive stays in its
store, for a rollback.
"""

import secrets
import sys
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from pulumi import dynamic

from tunedock.errors import UserError
from tunedock_infra.clients import rollouts
from tunedock_infra.clients.azureml.api import Api
from tunedock_infra.clients.azureml.assets import register
from tunedock_infra.clients.azureml.traffic import read_traffic, set_traffic
from tunedock_infra.clients.image_build import build_image
from tunedock_infra.clients.stores import open_store
from tunedock_infra.clients.stores.upload import Upload
from tunedock_infra.stack import certificates

Properties = dict[str, Any]


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Pulumi reports any exception with its traceback, which would bury a message that is meant for people."""
    try:
        yield
    except UserError:
        sys.tracebacklimit = 0
        raise


class _Provider(dynamic.ResourceProvider):
    """Updates its resource in place when one of `inputs` changes, or when `is_stale` finds drift in its state."""

    serialize_as_secret_always = False
    inputs: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def make(self, props: Properties) -> Properties:
        """Returns the outputs."""

    def is_stale(self, state: Properties) -> bool:
        return False

    def differs(self, olds: Properties, news: Properties) -> bool:
        return any(olds.get(key) != news.get(key) for key in self.inputs)

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=self.differs(olds, news) or self.is_stale(olds))

    @_plain_errors()
    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), props | self.make(props))

    @_plain_errors()
    def update(self, _id: str, _olds: Properties, news: Properties) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(news | self.make(news))


class ArchiveProvider(_Provider):
    inputs = ("digest", "store")

    def check(self, olds: Properties, news: Properties) -> dynamic.CheckResult:
        try:
            if self.differs(olds, news):
                _upload(news).check(open_store(news["store"]) if isinstance(news["store"], str) else None)
        except UserError as error:
            return dynamic.CheckResult(news, [dynamic.CheckFailure("digest", str(error))])
        return dynamic.CheckResult(news, [])

    def make(self, props: Properties) -> Properties:
        store = open_store(props["store"])
        _upload(props).run(store)
        return {"intact": True, "etag": store.etag(props["digest"])}

    @_plain_errors()
    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        """Hashes the archive only if it has been written since it was last hashed."""
        store, digest = open_store(props["store"]), props["digest"]
        etag = store.etag(digest)
        intact = props["intact"] if etag and etag == props.get("etag") else store.is_intact(digest)
        return dynamic.ReadResult(id_, props | {"intact": intact, "etag": etag})

    def is_stale(self, state: Properties) -> bool:
        return not state["intact"]


def _upload(props: Properties) -> Upload:
    # Pulumi leaves out an input that is None, and in a preview marks one that it does not know yet.
    sources = [open_store(props[key]) for key in ("sibling", "source") if isinstance(props.get(key), str)]
    return Upload(props["digest"], Path(props["local"]), sources)


class AssetProvider(_Provider):
    inputs = ("workspace", "kind", "asset", "tags")

    def make(self, props: Properties) -> Properties:
        workspace, kind, asset = props["workspace"], props["kind"], props["asset"]
        version = register(workspace, kind, asset, _with_integers(props["properties"]), props["tags"])
        return {"version": version, "version_id": f"{workspace}/{kind}/{asset}/versions/{version}", "exists": True}

    @_plain_errors()
    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        return dynamic.ReadResult(id_, props | {"exists": Api().get(props["version_id"]) is not None})

    def is_stale(self, state: Properties) -> bool:
        return not state["exists"]


class TrafficProvider(_Provider):
    inputs = ("endpoint", "shares", "settings")

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        if olds["endpoint"] != news["endpoint"]:
            # The old endpoint's traffic still has to be taken away.
            return dynamic.DiffResult(changes=True, replaces=["endpoint"])
        return super().diff(_id, olds, news)

    def make(self, props: Properties) -> Properties:
        set_traffic(props["endpoint"], _with_integers(props["shares"]))
        return {"intact": True}

    @_plain_errors()
    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        wanted = {name: share for name, share in props["shares"].items() if share}
        return dynamic.ReadResult(id_, props | {"intact": read_traffic(props["endpoint"]) == wanted})

    def is_stale(self, state: Properties) -> bool:
        return not state["intact"]

    @_plain_errors()
    def delete(self, _id: str, props: Properties) -> None:
        set_traffic(props["endpoint"], {})


def _with_integers(value: Any) -> Any:
    """Pulumi hands over every number as a float, and Azure refuses a port of 8080.0."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    return int(value) if isinstance(value, float) else value


class ImageProvider(_Provider):
    inputs = ("registry_id", "image")

    def make(self, props: Properties) -> Properties:
        build_image(props["registry_id"], props["device"], props["image"], props.get("extras"))
        return {}


class RolloutProvider(_Provider):
    inputs = ("uid", "generation", "is_parked", "kubeconfig", "kubectl_options")

    def make(self, props: Properties) -> Properties:
        with rollouts.watching(props, props["namespace"], props["deployment"], props["is_parked"]) as rollout:
            rollout.wait(props["timeout_seconds"], props["is_managed"])
        return {"complete": True}

    @_plain_errors()
    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        with rollouts.watching(props, props["namespace"], props["deployment"], props["is_parked"]) as rollout:
            return dynamic.ReadResult(id_, props | {"complete": rollout.is_complete()})

    def is_stale(self, state: Properties) -> bool:
        return not state["complete"]


class ApiKeyProvider(_Provider):
    def make(self, props: Properties) -> Properties:
        return {"key": secrets.token_urlsafe(32)}


class AuthorityProvider(_Provider):
    def make(self, props: Properties) -> Properties:
        return certificates.new_authority()._asdict()


class CertificateProvider(_Provider):
    inputs = ("hosts", "authority_certificate")

    def make(self, props: Properties) -> Properties:
        authority = certificates.KeyPair(props["authority_certificate"], props["authority_key"])
        return certificates.new_server_certificate(authority, props["hosts"])._asdict()

    def is_stale(self, state: Properties) -> bool:
        return certificates.needs_renewal(state["certificate"])

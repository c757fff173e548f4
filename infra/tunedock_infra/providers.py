"""Pulumi's dynamic providers. Stack state names this module and its classes, so neither may move or be renamed.

Deleting any of these resources only forgets it. In particular an archive stays in its store, for a rollback.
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
from tunedock_infra import certificates
from tunedock_infra.azure.image_build import build_image
from tunedock_infra.stores import open_store
from tunedock_infra.upload import Upload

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
    """A resource that is made again, in place, when one of its inputs changes or it has gone stale."""

    serialize_as_secret_always = False
    inputs: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def make(self, props: Properties) -> Properties:
        """Returns the outputs."""

    def is_stale(self, state: Properties) -> bool:
        return False

    def differs(self, olds: Properties, news: Properties) -> bool:
        return any(olds.get(key) != news[key] for key in self.inputs)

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
        _upload(props).run(open_store(props["store"]))
        return {"intact": True}

    @_plain_errors()
    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        return dynamic.ReadResult(id_, props | {"intact": open_store(props["store"]).is_intact(props["digest"])})

    def is_stale(self, state: Properties) -> bool:
        return not state["intact"]


def _upload(props: Properties) -> Upload:
    source = props.get("source")
    return Upload(props["digest"], Path(props["local"]), open_store(source) if source else None)


class ImageProvider(_Provider):
    inputs = ("registry_id", "image")

    def make(self, props: Properties) -> Properties:
        build_image(props["registry_id"], props["device"], props["image"])
        return {}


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

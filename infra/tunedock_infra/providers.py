"""Pulumi's dynamic providers. Stack state names this module and its classes, so neither may move or be renamed."""

import secrets
from pathlib import Path
from typing import Any

from pulumi import dynamic

from tunedock.errors import UserError
from tunedock_infra.stores import open_store
from tunedock_infra.upload import Upload

Properties = dict[str, Any]


class ArchiveProvider(dynamic.ResourceProvider):
    """Deleting the resource keeps the file, so that an earlier release can be deployed again."""

    serialize_as_secret_always = False

    def check(self, _olds: Properties, news: Properties) -> dynamic.CheckResult:
        try:
            _upload(news).check()
        except UserError as error:
            return dynamic.CheckResult(news, [dynamic.CheckFailure("digest", str(error))])
        return dynamic.CheckResult(news, [])

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        changed = any(olds[key] != news[key] for key in ("digest", "store"))
        return dynamic.DiffResult(changes=changed or not olds["intact"])

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), self._put(props))

    def update(self, _id: str, _olds: Properties, news: Properties) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._put(news))

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        return dynamic.ReadResult(id_, props | {"intact": open_store(props["store"]).is_intact(props["digest"])})

    def _put(self, props: Properties) -> Properties:
        _upload(props).run()
        return props | {"intact": True}


def _upload(props: Properties) -> Upload:
    return Upload(props["digest"], open_store(props["store"]), Path(props["local"]))


class ApiKeyProvider(dynamic.ResourceProvider):
    """Makes a random key once, and keeps it in the stack's state."""

    serialize_as_secret_always = False

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), {"key": secrets.token_urlsafe(32)})

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=False)

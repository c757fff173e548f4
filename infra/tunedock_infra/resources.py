"""The resources that tunedock's own providers manage."""

import pulumi
from pulumi import dynamic

from tunedock_infra.providers import ApiKeyProvider, ArchiveProvider
from tunedock_infra.settings import Model


class Archive(dynamic.Resource, module="tunedock", name="Archive"):
    """A model's archive, in a store."""

    def __init__(self, model: Model, store: pulumi.Input[str], opts: pulumi.ResourceOptions) -> None:
        properties = {"digest": model.release.digest, "store": store, "local": model.local_archive.as_posix()}
        super().__init__(ArchiveProvider(), model.name, properties, opts)


class ApiKey(dynamic.Resource, module="tunedock", name="ApiKey"):
    key: pulumi.Output[str]

    def __init__(self, name: str) -> None:
        options = pulumi.ResourceOptions(additional_secret_outputs=["key"])
        super().__init__(ApiKeyProvider(), name, {"key": None}, options)

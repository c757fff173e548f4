"""The resources that tunedock's own providers manage."""

import pulumi
from pulumi import dynamic

from tunedock_infra import providers
from tunedock_infra.models import Model


class Archive(dynamic.Resource, module="tunedock", name="Archive"):
    """A model's archive, in a store."""

    def __init__(
        self, model: Model, store: pulumi.Input[str], source: str | None, opts: pulumi.ResourceOptions
    ) -> None:
        places = {"store": store, "local": model.local_archive.as_posix(), "source": source}
        super().__init__(providers.ArchiveProvider(), model.workload, {"digest": model.release.digest, **places}, opts)


class Image(dynamic.Resource, module="tunedock", name="Image"):
    """The serving image for `cpu` or `gpu`, in a container registry."""

    def __init__(self, device: str, image: str, registry_id: pulumi.Input[str], opts: pulumi.ResourceOptions) -> None:
        properties = {"device": device, "image": image, "registry_id": registry_id}
        super().__init__(providers.ImageProvider(), device, properties, opts)


class ApiKey(dynamic.Resource, module="tunedock", name="ApiKey"):
    key: pulumi.Output[str]

    def __init__(self, name: str) -> None:
        options = pulumi.ResourceOptions(additional_secret_outputs=["key"])
        super().__init__(providers.ApiKeyProvider(), name, {"key": None}, options)


class Authority(dynamic.Resource, module="tunedock", name="Authority"):
    """Callers trust this one certificate, so a model's own can be renewed without telling them."""

    certificate: pulumi.Output[str]
    key: pulumi.Output[str]

    def __init__(self, name: str) -> None:
        options = pulumi.ResourceOptions(additional_secret_outputs=["key"])
        super().__init__(providers.AuthorityProvider(), name, {"certificate": None, "key": None}, options)


class Certificate(dynamic.Resource, module="tunedock", name="Certificate"):
    certificate: pulumi.Output[str]
    key: pulumi.Output[str]

    def __init__(
        self, name: str, hosts: pulumi.Output[list[str]], authority: Authority, parent: pulumi.Resource
    ) -> None:
        properties = {"hosts": hosts, "authority_certificate": authority.certificate, "authority_key": authority.key}
        options = pulumi.ResourceOptions(parent=parent, additional_secret_outputs=["key", "authority_key"])
        super().__init__(
            providers.CertificateProvider(), name, properties | {"certificate": None, "key": None}, options
        )

"""The resources that tunedock's own providers manage."""

import pulumi
from pulumi import dynamic

from tunedock_infra import providers
from tunedock_infra.models import File, Model


class Archive(dynamic.Resource, module="tunedock", name="Archive"):
    """An archive, in a store."""

    def __init__(
        self, name: str, file: File, store: pulumi.Input[str], source: str | None, parent: pulumi.Resource | None
    ) -> None:
        properties = {"digest": file.digest, "store": store, "local": file.local.as_posix(), "source": source}
        super().__init__(providers.ArchiveProvider(), name, properties, pulumi.ResourceOptions(parent=parent))


class Archives:
    """Puts models' files in one store. A base model goes up once, however many adapters name it."""

    def __init__(self, store: pulumi.Input[str], source: str | None) -> None:
        self._places = store, source
        self._bases: dict[str, Archive] = {}

    def add(self, model: Model, parent: pulumi.Resource) -> list[Archive]:
        own, *bases = model.files
        for base in bases:
            if base.digest not in self._bases:
                self._bases[base.digest] = Archive(f"base--{base.digest[:12]}", base, *self._places, None)
        return [Archive(model.workload, own, *self._places, parent), *(self._bases[base.digest] for base in bases)]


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

"""The resources that tunedock's own providers manage."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pulumi
from pulumi import dynamic

from tunedock_infra import providers
from tunedock_infra.clients.azureml.assets import Kind


class File(NamedTuple):
    """An archive, and where `package` put it."""

    digest: str
    size: int
    local: Path


class Archive(dynamic.Resource, module="tunedock", name="Archive"):
    """An archive, in a store."""

    def __init__(
        self,
        name: str,
        file: File,
        store: pulumi.Input[str],
        source: str | None,
        parent: pulumi.Resource | None,
        sibling: pulumi.Input[str] | None = None,
    ) -> None:
        """`sibling` is another store of the same stack, which may have the archive already."""
        places = {"store": store, "local": file.local.as_posix(), "source": source, "sibling": sibling}
        properties = {"digest": file.digest, **places}
        super().__init__(providers.ArchiveProvider(), name, properties, pulumi.ResourceOptions(parent=parent))


class Asset(dynamic.Resource, module="tunedock", name="Asset"):
    """A version in an Azure ML workspace. It outlives the resource, so the registry keeps a stack's history."""

    version: pulumi.Output[str]
    version_id: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        workspace: pulumi.Input[str],
        kind: Kind,
        asset: str,
        properties: Mapping[str, object],
        tags: Mapping[str, pulumi.Input[str]],
        opts: pulumi.ResourceOptions,
    ) -> None:
        inputs = {"workspace": workspace, "kind": kind, "asset": asset, "properties": properties, "tags": tags}
        super().__init__(providers.AssetProvider(), name, inputs | {"version": None, "version_id": None}, opts)


class Traffic(dynamic.Resource, module="tunedock", name="Traffic"):
    """An endpoint's percentages by deployment. It has to depend on those deployments, to be deleted before them."""

    def __init__(
        self,
        name: str,
        endpoint: pulumi.Input[str],
        shares: Mapping[str, int],
        settings: str,
        opts: pulumi.ResourceOptions,
    ) -> None:
        """An update of the endpoint clears its traffic, so `settings` has to change whenever the endpoint's own do."""
        properties = {"endpoint": endpoint, "shares": shares, "settings": settings}
        super().__init__(providers.TrafficProvider(), name, properties, opts)


class Image(dynamic.Resource, module="tunedock", name="Image"):
    """The serving image for `cpu`, `gpu` or `vllm`, or with `extras` the training image, in a container registry."""

    def __init__(
        self,
        flavor: str,
        image: str,
        registry_id: pulumi.Input[str],
        opts: pulumi.ResourceOptions,
        extras: str | None = None,
    ) -> None:
        properties = {"device": flavor, "image": image, "registry_id": registry_id, "extras": extras}
        super().__init__(providers.ImageProvider(), "training" if extras else flavor, properties, opts)


class Rollout(dynamic.Resource, module="tunedock", name="Rollout"):
    """The wait for one generation of a Deployment. A failed wait is not recorded, so the next `up` waits again."""

    def __init__(
        self,
        name: str,
        deployment: pulumi.Output[Any],
        access: Mapping[str, object],
        terms: Mapping[str, object],
        parent: pulumi.Resource,
    ) -> None:
        """`deployment` is its metadata, `access` has `kubeconfig` or `kubectl_options`, and `terms` are the wait's."""
        which = {key: getattr(deployment, key) for key in ("namespace", "uid", "generation")} | {"deployment": name}
        properties = {**which, **access, **terms}
        super().__init__(providers.RolloutProvider(), name, properties, pulumi.ResourceOptions(parent=parent))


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

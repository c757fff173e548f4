"""Each release as a version of a model in the workspace."""

from collections.abc import Sequence

import pulumi

from tunedock.release import Release
from tunedock_infra.azure.workspace import Workspace
from tunedock_infra.clients.azureml.assets import asset_uri
from tunedock_infra.clients.stores.base import stored_name
from tunedock_infra.resources import Archive, Asset
from tunedock_infra.workload.archives import Archives
from tunedock_infra.workload.model import Model


class ModelRegistry(pulumi.ComponentResource):
    def __init__(
        self, workspace: Workspace, models: Sequence[Model], source: str | None, share: pulumi.Input[str] | None = None
    ) -> None:
        """`share` is the cluster's store, which is where `push` puts archives if the stack has one."""
        super().__init__("tunedock:azureml:ModelRegistry", "models")
        self._workspace, self._source = workspace, source
        self._latest: dict[str, Asset] = {}
        self._bases: dict[str, Archive] = {}
        archives = Archives(workspace.store, source, share, self)
        self.versions = {
            model.workload: self._register(
                model, model.name, stored_name(model.release.digest), archives.add(model, self)
            )
            for model in models
        }
        references = {
            model.workload: pulumi.Output.concat("azureml:", model.name, ":", self.versions[model.workload].version)
            for model in models
        }
        pulumi.export("model_versions", references)
        self.register_outputs({})

    def mountable(self, model: Model) -> tuple[Asset, str]:
        """A version with all of the model's files, and the folder that they have under an endpoint's mount."""
        own, *bases = model.files
        if not bases:
            return self.versions[model.workload], ""
        # An endpoint mounts one model. So a base has a folder, which its adapters join without another upload of it.
        (base,) = bases
        store = pulumi.Output.concat(self._workspace.store, "/bases/", base.digest)
        places = store, self._source, self, self._workspace.store
        if base.digest not in self._bases:
            self._bases[base.digest] = Archive(f"mounted--base--{base.digest[:12]}", base, *places)
        files = [self._bases[base.digest], Archive(f"{model.workload}--mounted", own, *places)]
        return self._register(model, f"{model.name}--with-base", f"bases/{base.digest}", files), f"{base.digest}/"

    def _register(self, model: Model, name: str, path: str, files: Sequence[pulumi.Resource]) -> Asset:
        # A model and its canary would otherwise both take the next number.
        earlier = [self._latest[name]] if name in self._latest else []
        properties = {
            "modelType": "custom_model",
            "modelUri": self._workspace.id.apply(lambda id_: asset_uri(id_, path)),
        }
        self._latest[name] = Asset(
            name + "--canary" * model.is_canary,
            self._workspace.id,
            "models",
            name,
            properties,
            _tags(model.release),
            pulumi.ResourceOptions(parent=self, depends_on=[*files, *earlier]),
        )
        return self._latest[name]


def _tags(release: Release) -> dict[str, str]:
    tags = {
        "digest": release.digest,
        "task": release.task,
        "base_model": release.base_model,
        "base_revision": release.base_revision,
        "base_digest": release.base and release.base.digest,
        **{f"data.{name}": digest for name, digest in release.data_digests.items()},
        **{f"score.{name}": f"{score:.4f}" for name, score in release.scores.items()},
    }
    return {key: str(value) for key, value in tags.items() if value}

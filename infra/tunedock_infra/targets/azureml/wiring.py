"""Wires the workspace, the image and the endpoints together."""

import pulumi
from pulumi_azure_native import authorization

from tunedock_infra.azure.container_registry import Registry
from tunedock_infra.azure.firewall import OPEN
from tunedock_infra.azure.model_registry import ModelRegistry
from tunedock_infra.azure.scope import Scope
from tunedock_infra.azure.workspace import Workspace
from tunedock_infra.resources import Asset
from tunedock_infra.stack.config.azureml import AzureMlTarget
from tunedock_infra.targets.azureml.capacity import describe_cost, doubts
from tunedock_infra.targets.azureml.endpoint import ROUTES, Endpoint, Shared, fingerprint
from tunedock_infra.workload.outputs import export_models
from tunedock_infra.workload.serve_command import PORT
from tunedock_infra.workload.settings import Settings


def serve_on_endpoints(target: AzureMlTarget, settings: Settings) -> None:
    pulumi.log.info(describe_cost(settings.workloads))
    for model in settings.workloads:
        for doubt in doubts(model):
            pulumi.log.warn(doubt)
    scope = Scope(target, settings.slug, settings.stack)
    workspace = Workspace(scope, settings.config.existing_workspace, OPEN)
    models = ModelRegistry(workspace, settings.workloads, settings.config.source_store)
    images = Registry(scope, settings.flavors)
    environments = {flavor: _environment(flavor, images, workspace, scope.slug) for flavor in settings.flavors}
    shared = Shared(scope, workspace, models, images, environments, _caller_role(scope, workspace))
    endpoints = {model.name: Endpoint(model, shared) for model in settings.models}

    export_models(settings, workspace.store)
    pulumi.export("urls", {name: endpoint.url for name, endpoint in endpoints.items()})
    pulumi.export("endpoint_auth", target.auth)
    if target.auth == "key":
        pulumi.export("api_keys", pulumi.Output.secret({name: endpoint.key() for name, endpoint in endpoints.items()}))
    pulumi.export("resource_group", scope.group)
    pulumi.export("registry", images.server)


def _environment(flavor: str, images: Registry, workspace: Workspace, slug: str) -> Asset:
    routes = {name: {"path": path, "port": PORT} for name, path in ROUTES.items()}
    properties = {"image": images.images[flavor], "osType": "Linux", "inferenceConfig": routes}
    tags = {"digest": pulumi.Output.from_input(images.images[flavor]).apply(lambda image: fingerprint(image, routes))}
    options = pulumi.ResourceOptions(parent=workspace, depends_on=images.builds[flavor])
    return Asset(flavor, workspace.id, "environments", f"{slug}-{flavor}", properties, tags, options)


def _caller_role(scope: Scope[AzureMlTarget], workspace: Workspace) -> authorization.RoleDefinition | None:
    """Every built-in role that may call an endpoint may also delete it."""
    if not scope.target.callers:
        return None
    group = workspace.id.apply(lambda path: "/".join(path.split("/")[:5]))
    return authorization.RoleDefinition(
        "caller",
        # Unique in the tenant.
        role_name=workspace.id.apply(lambda path: f"{scope.slug} caller {fingerprint(path.lower())[:8]}"),
        permissions=[{"actions": ["Microsoft.MachineLearningServices/workspaces/onlineEndpoints/score/action"]}],
        scope=group,
        assignable_scopes=[group],
        opts=workspace.child,
    )

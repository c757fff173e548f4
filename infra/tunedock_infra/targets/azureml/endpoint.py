"""One model on a managed online endpoint. A change makes a new deployment, moves the traffic, and drops the old one."""

import hashlib
import shlex
from typing import NamedTuple

import pulumi
from pulumi_azure_native import authorization
from pulumi_azure_native import machinelearningservices as ml

from tunedock_infra.azure.container_registry import Registry
from tunedock_infra.azure.model_registry import ModelRegistry
from tunedock_infra.azure.scope import Component, Scope, assign, name_of
from tunedock_infra.azure.workspace import Workspace
from tunedock_infra.resources import Asset, Traffic
from tunedock_infra.stack.config.azureml import AzureMlTarget
from tunedock_infra.targets.azureml.capacity import fitted
from tunedock_infra.workload import sizing, startup
from tunedock_infra.workload.model import Model
from tunedock_infra.workload.serve_command import serve_arguments

ROUTES = {"livenessRoute": "/healthz", "readinessRoute": "/readyz", "scoringRoute": "/score"}
# Azure's limit on an endpoint's open connections.
_MOST_REQUESTS = 500


class Shared(NamedTuple):
    """What a stack's endpoints have in common."""

    scope: Scope[AzureMlTarget]
    workspace: Workspace
    models: ModelRegistry
    images: Registry
    environments: dict[str, Asset]
    """By the image's flavor."""
    caller_role: authorization.RoleDefinition | None


class Endpoint(Component):
    def __init__(self, model: Model, shared: Shared) -> None:
        scope, workspace = shared.scope, shared.workspace
        super().__init__(model.name, scope)
        self._shared = shared
        auth = "Key" if scope.target.auth == "key" else "AADToken"
        access = "Enabled" if model.config.exposure == "public" else "Disabled"
        self._endpoint = endpoint = ml.OnlineEndpoint(
            model.name,
            # Up to 32 characters, and unique in the region.
            endpoint_name=workspace.id.apply(
                lambda path: f"{model.name[:21].rstrip('-')}-{fingerprint(path.lower(), scope.slug, model.name)[:10]}"
            ),
            resource_group_name=workspace.group,
            workspace_name=workspace.name,
            identity={"type": "SystemAssigned"},
            properties={"auth_mode": auth, "public_network_access": access},
            tags=scope.tags,
            opts=pulumi.ResourceOptions(parent=self, ignore_changes=["properties.traffic"]),
        )
        identity = endpoint.identity.apply(lambda found: found.principal_id if found else "")
        self._earlier: list[pulumi.Resource] = [shared.images.grant_pull(identity, f"pull-{model.name}")]
        if role := shared.caller_role:
            for caller in scope.target.callers:
                assign(f"{model.name}-{caller}", role.id, caller, endpoint.id, self.child)

        percent = round(model.config.canary.percent) if model.config.canary else 0
        shares = {self._deploy(each): percent if each.is_canary else 100 - percent for each in model.with_canary}
        after_deployments = pulumi.ResourceOptions(parent=self, depends_on=self._earlier)
        Traffic(model.name, endpoint.id, shares, f"{auth} {access} {scope.tags}", after_deployments)
        self.url = endpoint.properties.scoring_uri
        self.register_outputs({"url": self.url})

    def key(self) -> pulumi.Output[str]:
        workspace = self._shared.workspace
        keys = ml.list_online_endpoint_keys_output(
            name_of(self._endpoint), workspace.group, workspace.name, opts=pulumi.InvokeOutputOptions(parent=self)
        )
        return pulumi.Output.secret(keys.primary_key.apply(str))

    def _deploy(self, model: Model) -> str:
        """Returns the deployment's name, which hashes every setting whose change needs a new deployment."""
        shared, model = self._shared, fitted(model)
        version, folder = shared.models.mountable(model)
        command = _command(model, folder)
        fixed = fingerprint(command, model.config.vm_size, shared.images.tags[model.flavor])
        name = f"r-{model.release.digest[:12]}-{fixed[:8]}"
        # A small model's start may take 15 minutes.
        period = f"PT{(900 + startup.extra_seconds(model)) // 60}S"
        probe = ml.ProbeSettingsArgs(initial_delay="PT10S", period=period, timeout="PT5S", failure_threshold=60)
        deployment = ml.OnlineDeployment(
            f"{model.name}--{name}",
            deployment_name=name,
            endpoint_name=name_of(self._endpoint),
            resource_group_name=shared.workspace.group,
            workspace_name=shared.workspace.name,
            sku={"name": "Default", "capacity": model.config.replicas},
            properties=ml.ManagedOnlineDeploymentArgs(
                endpoint_compute_type="Managed",
                model=version.version_id,
                environment_id=shared.environments[model.flavor].version_id,
                environment_variables={"TUNEDOCK_COMMAND": command},
                instance_type=model.config.vm_size,
                scale_settings=ml.DefaultScaleSettingsArgs(scale_type="Default"),
                request_settings=ml.OnlineRequestSettingsArgs(
                    # A full batch for each worker to run, and another to wait.
                    max_concurrent_requests_per_instance=min(
                        _MOST_REQUESTS, 2 * sizing.workers(model) * model.config.batch_size
                    ),
                    # Azure's limit. The gateway sheds load long before.
                    request_timeout="PT3M",
                ),
                liveness_probe=probe,
                readiness_probe=probe,
                app_insights_enabled=True,
            ),
            tags=shared.scope.tags,
            # Azure does one thing at a time on an endpoint.
            opts=pulumi.ResourceOptions(parent=self, depends_on=list(self._earlier)),
        )
        self._earlier.append(deployment)
        return name


def fingerprint(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _command(model: Model, folder: str) -> str:
    """Azure gives a container no arguments, so the image reads these from a variable, and fills in the mount."""
    arguments = serve_arguments(model, f"$AZUREML_MODEL_DIR/{folder}")
    # Azure has already checked the caller.
    return shlex.join([*arguments, "--no-auth"])

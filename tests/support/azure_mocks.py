"""What Azure would add to the resources of a stack, and the stacks that the tests describe."""

import base64
import re

import yaml

from tests.support.models import ROOT
from tunedock_infra.stack import certificates

SUBSCRIPTION = "11111111-1111-1111-1111-111111111111"
ADMIN = "22222222-2222-2222-2222-222222222222"
ACCOUNT_KEY, API_KEY = "the-storage-account-key", "the-generated-api-key"
CLUSTER_TOKEN, ENDPOINT_KEY = "a-cluster-token", "the-endpoint-key"
_PAIR = certificates.new_authority()
SECRETS = (ACCOUNT_KEY, API_KEY, CLUSTER_TOKEN, ENDPOINT_KEY, _PAIR.key.splitlines()[2])
WORKSPACE = (
    f"/subscriptions/{SUBSCRIPTION}/resourceGroups/group"
    "/providers/Microsoft.MachineLearningServices/workspaces/tunedock"
)
DATASTORE = {
    "datastoreType": "AzureBlob",
    "accountName": "account",
    "endpoint": "invalid",
    "containerName": "container",
}
REQUIRED = {"subscription": SUBSCRIPTION, "admins": [ADMIN], "allowed_from": ["203.0.113.0/24", "198.51.100.7"]}

_KUBECONFIG = {
    "clusters": [{"name": "aks", "cluster": {"server": "https://aks.invalid"}}],
    "users": [{"name": "user", "user": {"token": CLUSTER_TOKEN}}],
}
ANSWERS = {
    "listManagedClusterUserCredentials": {
        "kubeconfigs": [{"name": "user", "value": base64.b64encode(yaml.safe_dump(_KUBECONFIG).encode()).decode()}]
    },
    "getClientConfig": {"tenantId": "tenant"},
    "getDatastore": {"properties": DATASTORE},
    "listOnlineEndpointKeys": {"primaryKey": ENDPOINT_KEY},
    "listStorageAccountKeys": {"keys": [{"keyName": "key1", "value": ACCOUNT_KEY}]},
}
_OUTPUTS = {
    "ApiKey": {"key": API_KEY},
    "Authority": _PAIR._asdict(),
    "Certificate": _PAIR._asdict(),
    "ManagedCluster": {
        "identity": {"type": "UserAssigned"},
        "identityProfile": {"kubeletidentity": {"objectId": "kubelet"}},
        "oidcIssuerProfile": {"issuerURL": "https://issuer.invalid"},
    },
    "OnlineEndpoint": {
        "identity": {"type": "SystemAssigned", "principalId": "endpoint-principal"},
        "properties": {"scoringUri": "https://endpoint.invalid/score"},
    },
    "AzureMonitorWorkspace": {"metrics": {"prometheusQueryEndpoint": "https://metrics.invalid"}},
}


def created(kind, name, state):
    """Returns the resource's id and outputs."""
    short_kind = kind.rpartition(":")[2]
    state = state | _OUTPUTS.get(short_kind, {})
    if short_kind == "UserAssignedIdentity":
        state |= {"principalId": f"{name}-principal", "clientId": f"{name}-client"}
    if short_kind == "Asset":
        state |= {"version": "1", "version_id": f"{state['workspace']}/{state['kind']}/{state['asset']}/versions/1"}
    if kind == "azure-native:machinelearningservices:Workspace":
        return WORKSPACE, state
    if kind.startswith("azure-native:"):
        return f"/subscriptions/{SUBSCRIPTION}/resourceGroups/group/providers/{short_kind}/{name}", state
    return name, state


def on_endpoints(model, **settings):
    """A stack on the azureml target, with one public model."""
    account = {"subscription": SUBSCRIPTION, "admins": [ADMIN], "location": "eastus"}
    return {"target": "azureml", "azureml": account | settings, "models": {"sentiment": {"exposure": "public"} | model}}


def filled_in(stack_name):
    """A shipped stack file as a user completes it: the required settings given, and the example model turned on."""
    text = (ROOT / f"Pulumi.{stack_name}.yaml").read_text()
    settings, example = text.split("  tunedock:models: {}\n")
    config = yaml.safe_load(settings + re.sub(r"(?m)^  # ", "  ", example))["config"]
    config = {key.removeprefix("tunedock:"): value for key, value in config.items()}
    config["models"]["sentiment"]["release"] = "releases/sentiment.json"
    return config | {"azure": config["azure"] | REQUIRED}


def with_training_pool(pool=None, **training):
    """The shipped dev stack with no models, and up to two nodes of four GPUs for training."""
    config = filled_in("dev") | {"models": {}} | ({"training": training} if training else {})
    usual = {"vm_size": "Standard_NC64as_T4_v3", "spot": True, "training": True}
    config["azure"]["pools"]["train"] = usual | (pool or {})
    return config

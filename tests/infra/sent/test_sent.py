"""Every Azure resource's inputs as Pulumi's provider gets them, the SDK's defaults included.

After a deliberate change, run these with UPDATE_SNAPSHOTS=1 and AZURE_SCHEMAS set, and review the snapshots' diff.
"""

import json
import os
import re
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from tests.support import azure_schemas
from tests.support.azure_mocks import READER, SUBNET, filled_in, on_endpoints, with_training_pool
from tests.support.mocks import deploy, write_release

needs_schemas = pytest.mark.skipif(not azure_schemas.FOLDER, reason="AZURE_SCHEMAS is not set")

# Each kind's type in Azure's API, and its inputs that go into the URL. The first of those is its own name.
KINDS = {
    "alertsmanagement:PrometheusRuleGroup": "AlertsManagement/prometheusRuleGroups ruleGroupName",
    "applicationinsights:Component": "Insights/components resourceName",
    "authorization:RoleAssignment": "Authorization/roleAssignments roleAssignmentName scope",
    "authorization:RoleDefinition": "Authorization/roleDefinitions roleDefinitionId scope",
    "containerregistry:Registry": "ContainerRegistry/registries registryName",
    "containerservice:AgentPool": "ContainerService/managedClusters/agentPools agentPoolName resourceName",
    "containerservice:ManagedCluster": "ContainerService/managedClusters resourceName",
    "dashboard:Dashboard": "Dashboard/dashboards dashboardName",
    "dashboard:DashboardDefinition": "Dashboard/dashboards/dashboardDefinitions definitionName dashboardName",
    "keyvault:Vault": "KeyVault/vaults vaultName",
    "machinelearningservices:OnlineDeployment": "MachineLearningServices/workspaces/onlineEndpoints/deployments "
    "deploymentName endpointName workspaceName",
    "machinelearningservices:OnlineEndpoint": "MachineLearningServices/workspaces/onlineEndpoints "
    "endpointName workspaceName",
    "machinelearningservices:Workspace": "MachineLearningServices/workspaces workspaceName",
    "managedidentity:FederatedIdentityCredential": "ManagedIdentity/userAssignedIdentities/"
    "federatedIdentityCredentials federatedIdentityCredentialResourceName resourceName",
    "managedidentity:UserAssignedIdentity": "ManagedIdentity/userAssignedIdentities resourceName",
    "monitor:ActionGroup": "Insights/actionGroups actionGroupName",
    "monitor:AzureMonitorWorkspace": "Monitor/accounts azureMonitorWorkspaceName",
    "monitor:DataCollectionEndpoint": "Insights/dataCollectionEndpoints dataCollectionEndpointName",
    "monitor:DataCollectionRule": "Insights/dataCollectionRules dataCollectionRuleName",
    "monitor:DataCollectionRuleAssociation": "Insights/dataCollectionRuleAssociations associationName resourceUri",
    "network:Subnet": "Network/virtualNetworks/subnets subnetName virtualNetworkName",
    "network:VirtualNetwork": "Network/virtualNetworks virtualNetworkName",
    "operationalinsights:Workspace": "OperationalInsights/workspaces workspaceName",
    "resources:ResourceGroup": "Resources/resourceGroups resourceGroupName",
    "storage:FileServiceProperties": "Storage/storageAccounts/fileServices fileServicesName accountName",
    "storage:FileShare": "Storage/storageAccounts/fileServices/shares shareName accountName",
    "storage:StorageAccount": "Storage/storageAccounts accountName",
}


def stacks():
    model = {"release": "releases/sentiment.json"}
    options = with_training_pool() | {"registry": {}, "models": {"sentiment": model | {"pool": "big"}}}
    options["azure"] |= {"monitoring": True, "alert_emails": ["on-call@example.org"], "store_readers": [READER]}
    options["azure"] |= {"allowed_subnets": [SUBNET]}
    options["azure"]["pools"]["big"] = {"vm_size": "Standard_NC24ads_A100_v4", "spare_node": False}
    endpoints = on_endpoints(model, auth="entra", callers=[READER])
    return {"dev": filled_in("dev"), "prod": filled_in("prod"), "options": options, "azureml": endpoints}


def api_version(kind):
    module, _, name = kind.partition(":")
    resource = getattr(import_module(f"pulumi_azure_native.{module}"), name)
    source = Path(import_module(resource.__module__).__file__).read_text()
    return re.search(r"Uses Azure REST API version (\d[\w-]+)", source)[1]


@pytest.fixture(scope="module", params=list(stacks()))
def sent(request, tmp_path_factory):
    """The stack's name, and each resource's kind, name, API version and inputs."""
    write_release(folder := tmp_path_factory.mktemp("sent"))
    deployed = deploy(folder, stacks()[request.param], stack_name=request.param)
    azure = [each for each in deployed.resources if each.kind.startswith("azure-native:")]
    kinds = [(each.kind.removeprefix("azure-native:"), each) for each in sorted(azure, key=lambda each: each.urn)]
    return request.param, [(kind, each.name, api_version(kind), each.inputs) for kind, each in kinds]


def test_what_is_sent_is_what_was_reviewed(sent):
    name, resources = sent
    listed = [{f"{kind} {name}, {version}": inputs} for kind, name, version, inputs in resources]
    # A managed deployment's name follows the serving code.
    stable = re.sub(r"(r-a{12})-[0-9a-f]{8}", r"\1-00000000", json.dumps(listed))
    text, snapshot = yaml.safe_dump(json.loads(stable), width=200), Path(__file__).with_name(f"{name}.yaml")
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text()


def problems_of(kind, name, version, inputs):
    resource_type, own_name, *parents = KINDS[kind].split()
    body = {key: value for key, value in inputs.items() if key not in ("resourceGroupName", own_name, *parents)}
    # The provider names a resource that has no name, and gives its own location to one that takes a location.
    automatic = "0a1b2c3d-0000-0000-0000-000000000000" if kind.startswith("authorization:") else f"{name}0a1b2c3d"
    found = azure_schemas.problems(f"Microsoft.{resource_type}", version, inputs.get(own_name, automatic), body, True)
    return [each for each in found if not each.endswith(f"{resource_type}: 'location' is a required property")]


@needs_schemas
def test_what_is_sent_meets_azures_specification(sent):
    assert [problem for resource in sent[1] for problem in problems_of(*resource)] == []


@needs_schemas
@pytest.mark.parametrize(
    ("version", "change", "message"),
    [
        ("2020-02-30", {}, "no API version"),
        ("2025-09-01", {"agentPoolName": "GPU-pool"}, "does not match"),
        ("2025-09-01", {"scaleSetPriority": "Cheap"}, "is not one of"),
        ("2025-09-01", {"maxPod": 60}, "no such field"),
        ("2025-09-01", {"upgradeSettings": {"maxSurge": 1}}, "not of type"),
    ],
)
def test_the_check_notices_each_kind_of_mistake(version, change, message):
    (problem,) = problems_of("containerservice:AgentPool", "gpu", version, {"agentPoolName": "gpu"} | change)
    assert message in problem

"""What the registry and the azureml target promise, over the whole program."""

import re
import shlex

import pulumi
import pytest

from tests.support.azure_mocks import ADMIN, ENDPOINT_KEY, SUBSCRIPTION, WORKSPACE, filled_in, on_endpoints
from tests.support.mocks import deploy, write_release
from tunedock.cli import build_parser

BASE = {"digest": "e" * 64, "size": 10**9}
CANARY = {"canary": {"release": "releases/candidate.json", "percent": 20}}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    def run(model=None, release=None, top=None, secrets=None, **settings):
        folder = tmp_path_factory.mktemp("stack")
        write_release(folder, "candidate", "c", base=(release or {}).get("base"))
        config = on_endpoints({"release": write_release(folder, **release or {}), **(model or {})}, **settings)
        return deploy(folder, config | (top or {}), secrets)

    return run


@pytest.fixture(scope="module")
def plain(stack):
    return stack()


def command_of(deployment):
    command = deployment.inputs["properties"]["environmentVariables"]["TUNEDOCK_COMMAND"]
    return build_parser().parse_args(shlex.split(command))


def test_there_is_no_cluster_and_no_key_in_clear(plain):
    assert not [each for each in plain.resources if re.search("kubernetes|containerservice", each.kind)]
    assert plain.outputs["api_keys"] == {"sentiment": ENDPOINT_KEY} and ENDPOINT_KEY not in plain.in_clear()
    assert plain.one("OnlineEndpoint").inputs["properties"]["authMode"] == "Key"
    assert not plain.one("StorageAccount").inputs["allowBlobPublicAccess"]
    assert plain.outputs["store"] == "https://account.blob.invalid/container/tunedock"


def test_traffic_comes_after_the_deployment_and_so_goes_before_it(plain):
    endpoint, deployment, traffic = (plain.one(kind) for kind in ("OnlineEndpoint", "OnlineDeployment", "Traffic"))
    assert "traffic" not in endpoint.inputs["properties"] and "properties.traffic" in endpoint.options.ignoreChanges
    assert traffic.inputs["shares"] == {deployment.inputs["deploymentName"]: 100}
    assert deployment in plain.waits_for(traffic)
    needed = [endpoint, plain.one("Archive"), plain.one("Image"), plain.one("RoleAssignment", "pull-sentiment")]
    assert all(each in plain.waits_for(deployment) for each in [*needed, *plain.all("Asset")])
    assert plain.one("RoleAssignment", f"blob_writer-{ADMIN}") in plain.waits_for(plain.one("Archive"))


def test_a_new_release_is_a_new_deployment_and_more_replicas_are_not(stack, plain):
    changed, larger = stack(release={"digest": "b"}), stack({"replicas": 3})
    assert changed.differs_from(plain) == {"Archive", "Asset", "OnlineDeployment", "Traffic"}
    assert changed.one("OnlineDeployment").name != plain.one("OnlineDeployment").name
    assert larger.differs_from(plain) == {"OnlineDeployment"}
    assert larger.one("OnlineDeployment").name == plain.one("OnlineDeployment").name


def test_requests_can_fill_a_batch_and_only_a_ready_model_gets_any(plain):
    deployment = plain.one("OnlineDeployment")
    command, properties = command_of(deployment), deployment.inputs["properties"]
    assert properties["requestSettings"]["maxConcurrentRequestsPerInstance"] >= command.workers * command.batch_size
    assert properties["requestSettings"]["requestTimeout"] == "PT3M" and properties["appInsightsEnabled"]
    routes = plain.one("Asset", "cpu").inputs["properties"]["inferenceConfig"]
    assert routes["readinessRoute"] == {"path": "/readyz", "port": command.port}


def test_unset_workers_fill_the_cores_as_far_as_memory_allows(stack, plain):
    assert command_of(plain.one("OnlineDeployment")).workers == 3
    assert command_of(stack(release={"size": 2 * 10**9}).one("OnlineDeployment")).workers == 2


def test_a_version_is_tagged_with_what_it_is(stack):
    deployed = stack(release={"base_revision": "abc123", "data_digests": {"train": "d" * 64}})
    tags = deployed.one("Asset", "sentiment").inputs["tags"]
    assert {"a" * 64, "abc123", "0.9000", "d" * 64} <= set(tags.values())


def test_a_canary_gets_its_share_and_is_promoted_without_a_restart(stack):
    deployed, promoted = stack(CANARY), stack(release={"digest": "c"}).one("OnlineDeployment")
    shares = deployed.one("Traffic").inputs["shares"]
    assert sorted(shares.values()) == [20, 80] and shares[promoted.inputs["deploymentName"]] == 20
    assert deployed.one("OnlineDeployment", promoted.name).inputs == promoted.inputs
    assert all(each in deployed.waits_for(deployed.one("Traffic")) for each in deployed.all("OnlineDeployment"))
    assert deployed.one("Asset", "sentiment") in deployed.waits_for(deployed.one("Asset", "sentiment--canary"))


def test_an_adapter_is_registered_alone_and_mounted_with_its_base(stack):
    deployed = stack(CANARY, release={"base": BASE})
    assert deployed.one("Asset", "sentiment").inputs["properties"]["modelUri"].endswith(f"/{'a' * 64}.mar")
    folder = deployed.one("Asset", "sentiment--with-base").inputs["properties"]["modelUri"].rpartition("/")[2]
    for deployment in deployed.all("OnlineDeployment"):
        command, earlier = command_of(deployment), deployed.waits_for(deployment)
        uploads = [each.inputs for each in earlier if each.inputs.get("store", "").endswith(folder)]
        mounted = {f"$AZUREML_MODEL_DIR/{folder}/{each['digest']}.mar" for each in uploads}
        assert {str(command.archive), str(command.base)} <= mounted
        assert "/sentiment--with-base/" in deployment.inputs["properties"]["model"]


def test_entra_has_no_key_and_its_callers_can_only_call(stack, plain):
    caller = "33333333-3333-3333-3333-333333333333"
    deployed = stack(auth="entra", callers=[caller])
    assert "api_keys" not in deployed.outputs
    (permissions,) = deployed.one("RoleDefinition").inputs["permissions"]
    assert [action.split("/", 3)[3] for action in permissions["actions"]] == ["score/action"]
    assert "/OnlineEndpoint/" in deployed.one("RoleAssignment", f"sentiment-{caller}").inputs["scope"]
    # Azure clears the traffic of an endpoint that is updated.
    assert {"OnlineEndpoint", "Traffic"} <= deployed.differs_from(plain)


def test_an_existing_workspace_is_used_as_it_is(stack):
    theirs = WORKSPACE.replace("/group/", "/theirs/")
    deployed = stack({"exposure": "internal"}, top={"registry": {"workspace": theirs}})
    assert not deployed.all("Workspace") and not deployed.all("StorageAccount")
    endpoint = deployed.one("OnlineEndpoint").inputs
    assert (endpoint["resourceGroupName"], endpoint["properties"]["publicNetworkAccess"]) == ("theirs", "Disabled")


def test_names_suit_azure_however_long_the_model_name_is(stack):
    model = {"release": "releases/sentiment.json", "exposure": "public"}
    deployed = stack(top={"models": {"a" * 20 + "-" + "b" * 18 + end: model for end in "xy"}})
    names = [each.inputs["endpointName"] for each in deployed.all("OnlineEndpoint")]
    names.append(deployed.all("OnlineDeployment")[0].inputs["deploymentName"])
    assert len(set(names)) == 3 and all(re.fullmatch("[a-z](-?[a-z0-9])+", name) and len(name) <= 32 for name in names)


def test_the_registry_of_a_cluster_is_behind_the_same_firewall_and_changes_nothing_else(tmp_path):
    write_release(tmp_path)
    before, after = (deploy(tmp_path, filled_in("prod") | extra) for extra in ({}, {"registry": {}}))
    assert not {"Deployment", "ManagedCluster"} & after.differs_from(before)
    assert {each.urn for each in before.resources} < {each.urn for each in after.resources}
    assert len({each.urn for each in after.resources}) == len(after.resources)
    assert after.outputs["model_versions"] == {"sentiment": "azureml:sentiment:1"}
    account = after.one("StorageAccount", "tunedockml")
    assert account.inputs["networkRuleSet"]["defaultAction"] == "Deny" and account.options.retainOnDelete
    (upload,) = (each for each in after.all("Archive") if ".blob." in each.inputs["store"])
    assert upload.inputs["sibling"] == after.outputs["store"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": {"exposure": "private"}}, "models.sentiment.exposure: .* Set `public` to accept"),
        ({"model": {"exposure": "internal"}}, "registry.workspace that has a private endpoint"),
        ({"model": {"source_ranges": ["203.0.113.0/24"]}}, "source_ranges has no effect on the azureml target"),
        ({"model": {"vm_size": "Standard_D4ds_v5"}}, "vm_size: unknown VM size .* Standard_F4s_v2"),
        ({"model": {"canary": CANARY["canary"] | {"percent": 0.5}}}, "whole percentages"),
        ({"model": {"canary": {"release": "releases/sentiment.json"}}}, "the model's own release"),
        ({"release": {"size": 10**10}}, "more than a Standard_D4as_v4 has free. Choose a larger"),
        ({"secrets": {"api_keys": "a-key-of-ample-length"}}, "api_keys has no effect"),
        ({"callers": [ADMIN]}, "without `auth: entra`"),
        ({"top": {"registry": {"workspace": "tunedock"}}}, "registry.workspace: expected a workspace's whole id"),
        ({"top": {"registry": {"workspace": WORKSPACE.replace(SUBSCRIPTION, ADMIN)}}}, "not in the subscription"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_made(stack, change, message):
    with pytest.raises(pulumi.RunError, match=message):
        stack(**change)

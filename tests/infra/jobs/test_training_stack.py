"""What a stack prepares for training, and the jobs that are made from its output."""

import pulumi
import pytest

from tests.support.azure_mocks import ADMIN, on_endpoints, with_training_pool
from tests.support.mocks import deploy, write_release
from tunedock.errors import UserError
from tunedock.recipe import Recipe
from tunedock_infra.azure.roles import Role
from tunedock_infra.jobs.manifests import demand_of, job_manifest, ray_manifest
from tunedock_infra.stack.site import Site

EXISTING = {"target": "kubernetes", "kubernetes": {"context": "kind", "image": "serving:1", "store": "store"}}
FOLDER = {"image": "training:1", "store": "jobs"}
TOKEN = "hf_a_token_for_the_hub"


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("azure")
    config = with_training_pool(ray=True, environment={"NOTE": "$(HF_TOKEN)"}, egress_ranges=["10.1.0.0/24"])
    config["azure"]["store_readers"] = [ADMIN]
    return deploy(folder, config | {"models": {"sentiment": {"release": write_release(folder)}}}, {"hub_token": TOKEN})


@pytest.fixture
def site(azure):
    return Site.model_validate(azure.outputs["training"])


def recipe(search=None, **training):
    values = {"name": "a", "task": "classification", "base_model": "b", "data": {"train": "c"}}
    return Recipe.parse(values | {"training": training, "search": search or {}}, "the recipe")


def pod_of(site, command="train", **settings):
    return job_manifest("a-0", site, demand_of(recipe(**settings), command, site), 10001)["spec"]["template"]["spec"]


def test_the_pool_starts_empty_and_only_jobs_and_its_device_plugin_fit_it(azure, site):
    (pool,) = (each.inputs for each in azure.all("AgentPool") if each.name.startswith("train"))
    assert (pool["count"], pool["minCount"]) == (0, 0)
    taints = {taint.partition("=")[0] for taint in pool["nodeTaints"]}
    plugin = azure.one("DaemonSet", "nvidia-device-plugin-train").inputs["spec"]["template"]["spec"]
    for pod in (pod_of(site), plugin):
        assert {each["key"] for each in pod["tolerations"]} == taints
        assert pod["nodeSelector"].items() <= pool["nodeLabels"].items()
    model = azure.one("Deployment").inputs["spec"]["template"]["spec"]
    assert model["nodeSelector"] == {"tunedock/pool": "gpu"}


def test_jobs_mount_only_their_own_folder_of_a_share_that_has_no_archives(azure, site):
    claims = [each.inputs for each in azure.all("PersistentVolumeClaim")]
    (claim,) = (each for each in claims if each["metadata"]["namespace"] == site.namespace)
    volume = azure.one("PersistentVolume", "tunedock-training").inputs["spec"]["csi"]
    assert claim["spec"]["volumeName"].startswith("tunedock-training") and not volume["readOnly"]
    assert site.store.endswith("/" + volume["volumeAttributes"]["shareName"]) and site.store != azure.outputs["store"]
    assert volume["nodeStageSecretRef"]["namespace"] == "kube-system"
    pod = pod_of(site)
    assert {"name": "job", "mountPath": "/job", "subPath": "a-0"} in pod["containers"][0]["volumeMounts"]
    assert not pod["automountServiceAccountToken"]


def test_a_reader_of_the_archives_cannot_read_training_data(azure):
    roles = [each.inputs for each in azure.all("RoleAssignment")]
    (reader,) = (each for each in roles if each["roleDefinitionId"].endswith(Role.FILE_READER.value))
    assert reader["scope"].endswith("/tunedock") and azure.outputs["training"]["store"].startswith("https://training.")


def test_jobs_reach_the_hub_and_no_private_address_but_those_named(azure):
    rules = azure.one("NetworkPolicy", "jobs").inputs["spec"]["egress"]
    blocks = {peer["ipBlock"]["cidr"]: rule for rule in rules for peer in rule["to"] if "ipBlock" in peer}
    assert set(blocks) == {"0.0.0.0/0", "10.1.0.0/24"} and blocks["0.0.0.0/0"]["ports"] == [{"port": 443}]
    assert {"10.0.0.0/8", "169.254.0.0/16"} <= set(blocks["0.0.0.0/0"]["to"][0]["ipBlock"]["except"])


def test_the_image_is_built_with_what_is_enabled_and_the_token_stays_secret(azure, site):
    image = azure.one("Image", "training").inputs
    assert (image["device"], image["extras"]) == ("gpu", "train,ray") and site.image.endswith(image["image"])
    assert azure.one("Release").inputs["namespace"] == site.namespace
    assert azure.one("Secret", "hub-token").inputs["stringData"] == {"HF_TOKEN": TOKEN}
    assert TOKEN not in azure.in_clear() and azure.plain_outputs["training"] == azure.outputs["training"]
    assert {"name": "NOTE", "value": "$$(HF_TOKEN)"} in pod_of(site)["containers"][0]["env"]


def test_a_pool_alone_turns_training_on_without_ray(tmp_path):
    deployed = deploy(tmp_path, with_training_pool({"vm_size": "Standard_D8ds_v5"}))
    assert deployed.one("Image").inputs["device"] == "cpu" and not deployed.all("Release")
    assert not deployed.one("NetworkPolicy", "jobs").inputs["spec"].get("ingress")
    site = Site.model_validate(deployed.outputs["training"])
    assert "nvidia.com/gpu" not in pod_of(site, strategy="ddp")["containers"][0]["resources"]["limits"]
    with pytest.raises(UserError, match=r"training.ray: true"):
        pod_of(site, strategy="ray", devices=2)


def test_an_existing_cluster_mounts_the_training_folder(tmp_path):
    deployed = deploy(tmp_path, EXISTING | {"training": FOLDER | {"gpus": 1, "node_labels": {"kind": "gpu"}}})
    volume = deployed.one("PersistentVolume", "tunedock-training").inputs["spec"]
    assert volume["hostPath"]["path"] == str(tmp_path / "jobs")
    pod = pod_of(Site.model_validate(deployed.outputs["training"]))
    assert (pod["containers"][0]["image"], pod["nodeSelector"]) == ("training:1", {"kind": "gpu"})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (EXISTING | {"training": {"image": "training:1"}}, "training.store are required"),
        *((EXISTING | {"training": FOLDER | {"store": store}}, "overlaps") for store in ("store", "store/jobs", ".")),
        (EXISTING | {"training": FOLDER | {"store_on_nodes": "/"}}, "overlaps"),
        (with_training_pool({"training": False}, ray=True), "needs a pool of its own"),
        (with_training_pool({"time_slices": 2}), "whole GPUs"),
        (with_training_pool(gpus=1), "training.gpus has no effect"),
        (with_training_pool() | {"models": {"a": {"release": "a.json", "pool": "train"}}}, "kept for training"),
        (on_endpoints({"release": "a.json"}) | {"training": {}}, "needs the target azure or kubernetes"),
    ],
)
def test_a_mistake_stops_the_preview(tmp_path, config, message):
    with pytest.raises(pulumi.RunError, match=message):
        deploy(tmp_path, config)


@pytest.mark.parametrize(
    ("settings", "gpus"),
    [
        ({}, 1),
        ({"strategy": "ddp"}, 4),
        ({"strategy": "ddp", "devices": 2}, 2),
        ({"search": {"parallel": 3}}, 1),
        ({"search": {"parallel": 3}, "command": "tune"}, 3),
    ],
)
def test_a_job_gets_the_gpus_that_it_uses_and_as_much_of_the_rest(site, settings, gpus):
    requests = pod_of(site, **settings)["containers"][0]["resources"]["requests"]
    assert (requests["nvidia.com/gpu"], requests["cpu"]) == (str(gpus), f"{63_000 * gpus // 4}m")


def test_ray_spreads_the_devices_over_nodes_that_all_see_the_job(site):
    demand = demand_of(recipe(strategy="ray", devices=6), "train", site)
    cluster = ray_manifest("a-0", site, demand, 10001)["spec"]["rayClusterSpec"]
    head, (workers,) = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    assert (workers["replicas"], head["rayStartParams"]["num-gpus"]) == (1, "3")
    assert head["template"] == workers["template"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "ddp", "devices": 5}, "has 4 GPUs"),
        ({"strategy": "ray", "devices": 9}, "takes 3 nodes"),
        ({"strategy": "ray"}, "training.devices decides"),
        ({"strategy": "zero3"}, "training.deepspeed: true"),
    ],
)
def test_a_job_that_could_never_run_is_refused(site, settings, message):
    with pytest.raises(UserError, match=message):
        pod_of(site, **settings)

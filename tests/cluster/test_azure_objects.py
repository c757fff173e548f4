"""The Azure stacks' Kubernetes objects, as the real API server judges them."""

import json
import os
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tests.support.azure_mocks import filled_in, with_training_pool
from tests.support.commands import wait_until
from tests.support.kubernetes import kubectl, objects
from tests.support.mocks import deploy, generated_name, write_release
from tunedock_infra.jobs.manifests import Demand, job_manifest, ray_manifest
from tunedock_infra.stack.site import Site

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module", autouse=True)
def definitions():
    keda, prometheus = (Path(os.environ[f"TUNEDOCK_TEST_{name}"]) for name in ("KEDA", "PROMETHEUS"))
    texts = [(keda / f"keda.sh_{kind}.yaml").read_text() for kind in ("scaledobjects", "triggerauthentications")]
    # Azure serves the same definition under a group of its own.
    monitor = (prometheus / "monitoring.coreos.com_podmonitors.yaml").read_text()
    texts.append(monitor.replace("monitoring.coreos.com", "azmonitoring.coreos.com"))
    texts.append(Path(os.environ["TUNEDOCK_TEST_KUBERAY"], "ray.io_rayjobs.yaml").read_text())
    for text in texts:
        kubectl("apply", "--server-side", "--filename=-", input=text)
    # `kubectl wait` fails on a definition that has no conditions yet.
    wait_until(lambda: all(each["status"].get("conditions") for each in objects("customresourcedefinitions")))
    kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")


def try_to_create(*items):
    content = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    options = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    return kubectl("create", *options, input=content).splitlines()


def objects_of(deployed):
    """Creates the stack's namespaces, and returns its other objects."""
    items = [
        each.inputs | {"metadata": {"name": generated_name(each.name)} | each.inputs.get("metadata", {})}
        for each in deployed.resources
        if each.kind.startswith("kubernetes:") and "helm" not in each.kind
    ]
    for namespace in (item for item in items if item["kind"] == "Namespace"):
        kubectl("create", "--validate=strict", "--filename=-", input=json.dumps(namespace))
        wait_until(partial(objects, "serviceaccounts", "--namespace", namespace["metadata"]["name"]))
    return [item for item in items if item["kind"] != "Namespace"]


@pytest.mark.parametrize(("name", "exposure"), [("dev", "public"), ("prod", "internal")])
def test_every_object_is_valid_and_every_pod_is_admitted(tmp_path, name, exposure):
    config = filled_in(name)
    write_release(tmp_path)
    canary = {"release": write_release(tmp_path, "candidate", "c")}
    config["models"]["sentiment"] |= {"exposure": exposure, "source_ranges": ["203.0.113.0/24"], "canary": canary}
    items = objects_of(deploy(tmp_path, config, stack_name=name))

    # Pod Security judges pods, and not the workloads that make them.
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": item["metadata"], "spec": item["spec"]["template"]["spec"]}
        for item in items
        if "template" in item.get("spec", {})
    ]
    assert len(pods) == 3 and len(try_to_create(*items, *pods)) == len(items) + 3
    custom = [item for item in items if item["kind"] in ("PodMonitor", "ScaledObject", "TriggerAuthentication")]
    assert len(custom) == (3 if name == "prod" else 0)
    for item in [pods[0], *custom]:
        with pytest.raises(subprocess.CalledProcessError):
            try_to_create(item | {"spec": item["spec"] | {"misspelt": 1}})


def test_a_job_and_a_ray_job_are_valid_and_their_pods_are_admitted(tmp_path):
    deployed = deploy(tmp_path, with_training_pool(ray=True), {"hub_token": "token"}, stack_name="ray")
    site, demand = Site.model_validate(deployed.outputs["training"]), Demand(pods=2, gpus=4, processes=4)
    job, ray = (manifest("sentiment-0123456789", site, demand, 10001) for manifest in (job_manifest, ray_manifest))
    cluster = ray["spec"]["rayClusterSpec"]
    groups = [job["spec"], cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": job["metadata"], "spec": template["spec"]}
        for template in [ray["spec"]["submitterPodTemplate"], *(group["template"] for group in groups)]
    ]
    items = [*objects_of(deployed), job, ray, *pods]
    assert len(pods) == 4 and len(try_to_create(*items)) == len(items)
    cluster["headGroupSpec"]["misspelt"] = 1
    with pytest.raises(subprocess.CalledProcessError):
        try_to_create(ray)

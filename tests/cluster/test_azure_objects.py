"""The Azure stacks' Kubernetes objects, as the real API server judges them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.azure_mocks import filled_in
from tests.support.commands import wait_until
from tests.support.kubernetes import kubectl, objects
from tests.support.mocks import deploy, generated_name, write_release

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module", autouse=True)
def definitions():
    keda, prometheus = (Path(os.environ[f"TUNEDOCK_TEST_{name}"]) for name in ("KEDA", "PROMETHEUS"))
    texts = [(keda / f"keda.sh_{kind}.yaml").read_text() for kind in ("scaledobjects", "triggerauthentications")]
    # Azure serves the same definition under a group of its own.
    monitor = (prometheus / "monitoring.coreos.com_podmonitors.yaml").read_text()
    texts.append(monitor.replace("monitoring.coreos.com", "azmonitoring.coreos.com"))
    for text in texts:
        kubectl("apply", "--server-side", "--filename=-", input=text)
    kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")


def try_to_create(*items):
    content = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    options = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    return kubectl("create", *options, input=content).splitlines()


@pytest.mark.parametrize(("name", "exposure"), [("dev", "public"), ("prod", "internal")])
def test_every_object_is_valid_and_every_pod_is_admitted(tmp_path, name, exposure):
    config = filled_in(name)
    write_release(tmp_path)
    canary = {"release": write_release(tmp_path, "candidate", "c")}
    config["models"]["sentiment"] |= {"exposure": exposure, "source_ranges": ["203.0.113.0/24"], "canary": canary}
    items = [
        each.inputs | {"metadata": {"name": generated_name(each.name)} | each.inputs.get("metadata", {})}
        for each in deploy(tmp_path, config, stack_name=name).resources
        if each.kind.startswith("kubernetes:")
    ]
    (namespace,) = (item for item in items if item["kind"] == "Namespace")
    items.remove(namespace)
    kubectl("create", "--validate=strict", "--filename=-", input=json.dumps(namespace))
    wait_until(lambda: objects("serviceaccounts", "--namespace", namespace["metadata"]["name"]))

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

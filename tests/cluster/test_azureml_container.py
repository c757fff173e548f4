"""The image, started as Azure ML starts it: with no arguments, and its model under `AZUREML_MODEL_DIR`."""

import json
import os
import shutil

import httpx
import pytest

from tests.support.azure_mocks import on_endpoints
from tests.support.commands import digest_of, package, tunedock, wait_until, write_csv
from tests.support.kubernetes import kubectl, objects
from tests.support.mocks import deploy
from tests.support.other_tasks import save_tiny_generator
from tunedock_infra.workload.outputs import sample_body

pytestmark = pytest.mark.cluster


@pytest.fixture
def adapter_release(tmp_path):
    rows = write_csv(tmp_path / "rows.csv", [(f"question {at}", f"answer {at}") for at in range(20)], ("ask", "reply"))
    recipe = {
        "name": "writer",
        "task": "generation",
        "base_model": str(save_tiny_generator(tmp_path / "base")),
        "data": {"train": str(rows), "prompt": "ask", "answer": "reply"},
        "training": {"method": "lora", "steps": 10, "learning_rate": 0.02},
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    tunedock("train", tmp_path / "recipe.yaml", "--out", tmp_path / "run")
    return package(tmp_path / "run", tmp_path / "releases", "--adapter-only")


def mount_model(deployed, folder):
    """Lays out what the deployment's model version points at, from the uploads that it waits for."""
    model = deployed.one("OnlineDeployment").inputs["properties"]["model"]
    name, _, number = model.split("/")[-3:]
    version = deployed.one("Asset", name)
    registered = version.inputs["properties"]["modelUri"].partition("/paths/tunedock")[2]
    for upload in (each.inputs for each in deployed.waits_for(version) if each in deployed.all("Archive")):
        path = f"{upload['store'].removeprefix(deployed.outputs['store'])}/{upload['digest']}.mar"
        if path.startswith(registered):
            copy = folder / path.removeprefix(registered.rpartition("/")[0] + "/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(upload["local"], copy)
    return f"/var/azureml-app/azureml-models/{name}/{number}"


@pytest.mark.parametrize("fixture", ["release", "adapter_release"])
def test_the_image_answers_on_the_configured_routes(request, tmp_path, fixture):
    release = request.getfixturevalue(fixture)
    deployed = deploy(tmp_path, on_endpoints({"release": str(release), "workers": 1}))
    mount = mount_model(deployed, tmp_path / "model")
    variables = deployed.one("OnlineDeployment").inputs["properties"]["environmentVariables"]
    routes = deployed.one("Asset", "cpu").inputs["properties"]["inferenceConfig"]
    container = {
        "name": "model",
        "image": os.environ["TUNEDOCK_TEST_IMAGE"],
        "env": [{"name": name, "value": value} for name, value in (variables | {"AZUREML_MODEL_DIR": mount}).items()],
        "volumeMounts": [{"name": "model", "mountPath": mount, "readOnly": True}],
        "readinessProbe": {"httpGet": routes["readinessRoute"], "periodSeconds": 1},
    }
    volumes = [{"name": "model", "hostPath": {"path": str(tmp_path / "model")}}]
    spec = {"containers": [container], "volumes": volumes, "restartPolicy": "Never"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "endpoint"}, "spec": spec}
    kubectl("create", "--filename=-", input=json.dumps(pod))

    def settled():
        status = objects("pods")[0]["status"]
        is_ready = any(each["ready"] for each in status.get("containerStatuses", []))
        return status if is_ready or status["phase"] in ("Failed", "Succeeded") else None

    try:
        status = wait_until(settled, 180)
        assert status["phase"] == "Running", kubectl("logs", "endpoint")
        urls = {name: f"http://{status['podIP']}:{route['port']}{route['path']}" for name, route in routes.items()}
        body = sample_body(deployed.outputs["models"]["sentiment"]["task"])
        with httpx.Client(headers={"Authorization": "Bearer azures-own"}, timeout=60, trust_env=False) as client:
            assert client.get(urls["livenessRoute"]).status_code == 200
            answer = client.post(urls["scoringRoute"], json=body)
        assert answer.json()["result"] is not None and answer.headers["Tunedock-Digest"] == digest_of(release)
    finally:
        kubectl("delete", "pod", "endpoint", "--grace-period=1")

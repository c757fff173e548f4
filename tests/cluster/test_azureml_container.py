"""The image, started as Azure ML starts it: with no arguments, and its model under `AZUREML_MODEL_DIR`."""

import json
import os
import shutil

import httpx
import peft
import pytest

from tests.support.azure_mocks import on_endpoints
from tests.support.commands import digest_of, package, wait_until
from tests.support.kubernetes import kubectl, objects
from tests.support.mocks import deploy
from tests.support.other_tasks import save_tiny_generator
from tunedock.runs import Run, RunRecord
from tunedock_infra.workload.outputs import sample_body
from tunedock_training import package as packaging
from tunedock_training.claiming import claimed
from tunedock_training.models import open_model

pytestmark = pytest.mark.cluster


@pytest.fixture
def adapter_release(tmp_path, monkeypatch):
    """A generator with a random adapter, which its probes tell from the base alone."""
    base, run = save_tiny_generator(tmp_path / "writer"), Run(tmp_path / "run")
    with open_model(str(base), reference=True) as predictor, claimed(run, "random"):
        settings = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        predictor.model = peft.get_peft_model(predictor.model, settings).eval()
        for part in (predictor.model, predictor.model.config, predictor.tokenizer):
            part.save_pretrained(run.model)
        untrained = {"recipe": {}, "data_digests": {}, "versions": {}, "best_step": 0, "scores": {}, "history": []}
        RunRecord(manifest=predictor.record_probes(), base_source=str(base), **untrained).write(run.record_file)
    # It has no rows and no scores.
    monkeypatch.setattr(packaging, "held_out_sample", lambda *_: packaging.Sample())
    monkeypatch.setattr(packaging, "refuse_below_minimum", lambda *_: None)
    return package(run.folder, tmp_path / "releases", "--adapter-only")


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

"""`train --on` with the real engine, the training image and real pods."""

import contextlib
import json
import os
import re
import subprocess

import pytest

from tests.support.commands import TUNEDOCK, refusal, tunedock, wait_until, write_recipe
from tests.support.engine import Project
from tests.support.kubernetes import kubectl, objects
from tests.support.models import REVIEWS

pytestmark = pytest.mark.cluster
NAMESPACE = "--namespace=tunedock-jobs--training"
ON = "--on=jobs"


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("jobs"), "jobs")
    project.configure(
        target="kubernetes",
        kubernetes={"context": "test", "image": os.environ["TUNEDOCK_TEST_IMAGE"], "store": "store"},
        training={"image": os.environ["TUNEDOCK_TEST_TRAINING_IMAGE"], "store": "jobs", "cpu": 0.1, "memory_gib": 2},
    )
    project.up()
    return project


@pytest.fixture
def stack(deployed, monkeypatch):
    deployed.enter(monkeypatch)
    return deployed


@contextlib.contextmanager
def laptop(*arguments):
    """Runs a command until the block ends, and then kills it."""
    with subprocess.Popen([TUNEDOCK, *arguments, ON]) as process:
        try:
            yield process
        finally:
            process.kill()


def states():
    return {job: facts["state"] for job, facts in json.loads(tunedock("jobs", ON, "--json")).items()}


def test_a_run_outlives_its_laptop_and_its_pod_and_comes_back(stack, base_model, tmp_path):
    recipe = write_recipe(tmp_path, base_model, {"validation": REVIEWS}, steps=400, learning_rate=0.005)
    with laptop("train", recipe) as process:
        wait_until(lambda: process.poll() or any(stack.folder.glob("jobs/*/run/checkpoints/checkpoint-2?")))
        assert process.poll() is None
    (pod,) = (each["metadata"]["name"] for each in objects("pods", NAMESPACE))
    kubectl("delete", "pod", pod, NAMESPACE)
    ((job, state),) = states().items()
    assert state in ("waiting", "running")

    attached = subprocess.run([TUNEDOCK, "attach", job, ON], capture_output=True, text=True, timeout=240)
    assert attached.returncode == 0 and re.search(r"Resuming from step [1-9]", attached.stderr), attached.stderr
    assert "run: runs/sentiment\n" in attached.stdout and states() == {job: "finished"}
    tunedock("discard", job, ON)
    assert list(stack.folder.glob("jobs/*")) == [] and objects("jobs,pods", NAMESPACE) == []
    scores = json.loads((stack.folder / "runs/sentiment/run.json").read_text())["scores"]
    assert json.loads(tunedock("evaluate", "runs/sentiment", REVIEWS, "--json"))["accuracy"] == pytest.approx(
        scores["accuracy"]
    )


def test_a_search_comes_back_with_its_trials(stack, base_model, tmp_path):
    recipe = write_recipe(tmp_path, base_model, steps=6)
    assert "best settings:" in tunedock("tune", recipe, "--set=search.trials=2", "--out", tmp_path / "run", ON)
    assert len(json.loads((tmp_path / "run/run.json").read_text())["trials"]) == 2
    tunedock("discard", *states(), ON)


def test_a_cancelled_job_starts_again_and_a_refusal_comes_back_without_a_retry(stack, base_model, tmp_path):
    recipe = write_recipe(tmp_path, base_model, {"text": "absent"})
    with laptop("tune", recipe) as process:
        (pod,) = wait_until(lambda: objects("pods", NAMESPACE))
        tunedock("cancel", pod["metadata"]["labels"]["tunedock/job"], ON)
        assert objects("pods", NAMESPACE) == [] and process.wait(30) == 1
    message = refusal("tune", recipe, ON)
    assert "absent" in message and "failed: its log ends with the cause" in message
    assert list(states().values()) == ["failed"] and len(objects("pods", NAMESPACE)) == 1

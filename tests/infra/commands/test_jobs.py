"""The commands for training on a stack, over both kinds of store. The tests play the cluster's part."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support.commands import predictions, refusal, tunedock, write_recipe
from tests.support.fake_storage import FakeShare
from tests.support.loopback import serving, write_program
from tests.support.models import REVIEWS, ROOT
from tunedock.cli import main
from tunedock.errors import UserError
from tunedock.recipe import load_recipe
from tunedock_infra.commands import jobs
from tunedock_infra.jobs.bundle import bundle_recipe
from tunedock_infra.jobs.cluster import JobCluster, Status
from tunedock_infra.stack.site import Site
from tunedock_training.models.base_model import fetch_base_model

SITE = {
    **{"namespace": "training", "store": "jobs", "claim": "claim", "image": "image", "environment": {}},
    **{"ray": False, "deepspeed": False, "max_hours": 1},
    "nodes": {"labels": {}, "taints": [], "gpus": 0, "cores": 2, "memory_gib": 8},
}


class Cluster:
    """A job takes the next of `steps` each time that it is looked at, and ends after the last."""

    def __init__(self, folder, run):
        self.folder, self.run = folder, run
        self.created, self.steps, self.job = [], [self.finish], None

    def finish(self):
        shutil.copytree(self.run, self.folder / self.job / "run")
        record = self.folder / self.job / "run/run.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"base_source": "/job/inputs/model"}))

    def log(self, text):
        with (self.folder / self.job / "job.log").open("ab") as file:
            file.write(text)

    def create(self, manifest):
        self.job = manifest["metadata"]["name"]
        self.created.append(self.job)

    def delete(self, job):
        self.job = None

    def statuses(self):
        return {self.job: Status("running")} if self.job and self.steps else {}

    def status(self, job):
        if job not in self.statuses():
            return Status("stopped")
        return self.steps.pop(0)() or Status("running")


@pytest.fixture(params=["folder", "share"])
def cluster(request, tmp_path, monkeypatch, run):
    share = FakeShare(tmp_path / "jobs")
    cluster = Cluster(share.folder, run)
    (tmp_path / "Pulumi.yaml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jobs, "JobCluster", lambda *_: cluster)
    monkeypatch.setattr(jobs, "POLL_SECONDS", 0)
    with serving(tmp_path / "azure", monkeypatch, share):
        site = SITE | ({"store": share.url} if request.param == "share" else {})
        outputs = {"store": "store", "kubectl_options": [], "training": site}
        write_program(tmp_path / "azure/pulumi", f"echo '{json.dumps(outputs)}'")
        write_program(tmp_path / "azure/kubectl", "exit 1")
        yield cluster


@pytest.fixture
def recipe(tmp_path, base_model):
    return write_recipe(tmp_path, base_model)


def offline():
    raise UserError("The network is down.")


def test_the_run_comes_back_usable_and_is_not_trained_twice(cluster, recipe, run, tmp_path):
    (tmp_path / "runs/sentiment").mkdir(parents=True)
    (tmp_path / "runs/sentiment/mine").touch()
    assert "run: runs/sentiment-2" in tunedock("train", recipe, "--on", "dev")
    (job,) = cluster.created
    assert json.loads(tunedock("jobs", "--on", "dev", "--json"))[job]["state"] == "finished"
    tunedock("attach", job, "--on", "dev", "--out", "copy")
    tunedock("discard", job, "--on", "dev")
    assert list(cluster.folder.iterdir()) == [] and tunedock("jobs", "--on", "dev") == "There are no jobs.\n"
    assert "run: runs/sentiment-2" in tunedock("train", recipe, "--on", "dev") and cluster.created == [job]
    assert predictions("copy", REVIEWS) == predictions(run, REVIEWS)


def test_the_log_comes_once_and_in_whole_lines_through_a_lost_connection(cluster, recipe, capsys):
    pieces = [lambda text=text: cluster.log(text) for text in (b"caf\xc3", b"\xa9\n\r10%", b"\r20%\n\x1b[2Jend")]
    cluster.steps = [lambda: Status("waiting", "for a node"), pieces[0], offline, *pieces[1:], cluster.finish]
    assert main(["tune", str(recipe), "--on", "dev"]) == 0
    assert "\nWaiting for a node\ncafé\n10%\n20%\n\\x1b[2Jend\n" in capsys.readouterr().err
    assert "tunedock tune " in (cluster.folder / cluster.job / "job.sh").read_text()


def test_the_same_command_joins_a_running_job_and_resumes_a_stopped_one(cluster, recipe):
    cluster.steps = [offline] * 30 + [lambda: None] * 2 + [lambda: Status("failed", "it ran out of memory")]
    assert "The job goes on" in refusal("train", recipe, "--on", "dev")
    (job,) = cluster.created
    assert "still running" in refusal("discard", job, "--on", "dev")
    assert "failed: it ran out of memory" in refusal("train", recipe, "--on", "dev") and cluster.created == [job]
    tunedock("cancel", job, "--on", "dev")
    assert "was stopped" in refusal("attach", job, "--on", "dev")
    (checkpoint := cluster.folder / job / "checkpoint").touch()
    cluster.steps = [cluster.finish]
    tunedock("train", recipe, "--on", "dev")
    assert cluster.created == [job, job] and checkpoint.exists()


def test_mistakes_are_refused_before_anything_is_sent(cluster, recipe, tmp_path):
    start = ["train", recipe, "--on", "dev"]
    assert "already holds other files" in refusal(*start, "--out", tmp_path)
    assert "There is no file at" in refusal(*start, "--set", "data.train=absent.csv")
    assert "is not a model folder" in refusal(*start, "--set", "base_model=azure")
    assert "has no job" in refusal("discard", "..", "--on", "dev")
    write_program(tmp_path / "azure/pulumi", """echo '{"store": "store"}'""")
    assert "has no place to train" in refusal(*start)
    assert list(cluster.folder.iterdir()) == []


def unpack(bundle, folder):
    for name, content in bundle.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.read_bytes())
    return folder / "recipe.yaml"


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/*.yaml")), ids=lambda path: path.stem)
def test_a_recipe_means_the_same_after_it_is_sent(tmp_path, path):
    roles = [f"data.{role}=hf:owner/set:{role}" for role in ("train", "validation", "test")]
    sent = load_recipe(path, [*roles, "revision=0123456", "search.space.warmup={low: 1e-5, high: 0.2}"])
    arrived = load_recipe(unpack(bundle_recipe(sent, "tune"), tmp_path))
    apart = {"generation": {"schema_file"}}
    assert arrived.model_dump(exclude=apart) == sent.model_dump(exclude=apart)
    if schema := sent.generation.schema_file:
        copy = arrived.generation.schema_file
        assert copy.is_relative_to(tmp_path) and copy.read_bytes() == schema.read_bytes()


def test_local_files_go_along_and_their_content_names_the_job(tmp_path, base_model):
    model, data = shutil.copytree(base_model, tmp_path / "model"), shutil.copy(REVIEWS, tmp_path / "what: now?.csv")
    (model / ".env").touch()
    (tmp_path / "set").mkdir()
    shutil.copy(REVIEWS, tmp_path / "set/test.csv")
    path = write_recipe(tmp_path, model, {"train": data, "test": "hf:set:test"})
    bundle = bundle_recipe(load_recipe(path), "train")
    assert not any(name.endswith(".env") or "?" in name for name in bundle.files)
    assert str(tmp_path) not in str(yaml.safe_load(bundle.files["recipe.yaml"]))
    arrived = load_recipe(unpack(bundle, tmp_path / "job"))
    assert arrived.data.train.read_bytes() == REVIEWS.read_bytes()
    assert str(arrived.data.test) == f"hf:{tmp_path}/job/inputs/test:test"
    assert fetch_base_model(arrived.base_model).revision == fetch_base_model(str(model)).revision
    data.write_text("text,label\n")
    assert bundle_recipe(load_recipe(path), "train").job != bundle.job


@pytest.mark.parametrize(
    ("status", "state"),
    [("Initializing", "waiting"), ("Retrying", "waiting"), ("Complete", "stopped"), ("Failed", "failed")],
)
def test_a_ray_job_is_judged_by_its_own_status_and_not_its_submitters(tmp_path, status, state):
    metadata = {"labels": {"tunedock/job": "a"}}
    submitter = {
        "kind": "Job",
        "metadata": metadata,
        "status": {"conditions": [{"type": "Complete", "status": "True"}]},
    }
    items = [submitter, {"kind": "RayJob", "metadata": metadata, "status": {"jobDeploymentStatus": status}}]
    write_program(tmp_path / "kubectl", f"echo '{json.dumps({'items': items})}'")
    assert JobCluster([tmp_path / "kubectl"], Site.model_validate(SITE)).status("a").state == state


def test_sending_a_job_needs_no_training_library(tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, numpy=None, tunedock_training=None);"
        "from tunedock.cli import main; main(sys.argv[1:])"
    )
    command = [sys.executable, "-c", code, "train", write_recipe(tmp_path), "--on", "dev"]
    assert "There is no Pulumi.yaml" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

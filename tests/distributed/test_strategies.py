"""Each strategy with two real processes, against one process with the same recipe."""

import json
import secrets
import socket
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.support.commands import TUNEDOCK, package, refusal, tunedock, wait_until, write_csv, write_recipe
from tests.support.models import review_rows
from tests.support.other_tasks import save_in_16_bits, save_tiny_generator, train_writer
from tunedock import memory

pytestmark = pytest.mark.distributed

BIN = Path(sys.executable).parent
# An epoch's last batch then has one row, which leaves three of its four passes empty.
ROWS = review_rows()[:81]
SETTINGS = {"steps": 24, "learning_rate": 0.002, "gradient_accumulation": 2, "precision": "float32"}


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    if "lo" not in (up := {name for name, state in psutil.net_if_stats().items() if state.isup}) or len(up) > 1:
        pytest.fail("These tests open ports, so they need a network of their own. Run `make test-distributed`.")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="module")
def alone(tmp_path_factory, base_model):
    folder = tmp_path_factory.mktemp("alone")
    data = {"train": write_csv(folder / "train.csv", ROWS), "validation": write_csv(folder / "val.csv", ROWS[:37])}
    tunedock("train", write_recipe(folder, base_model, data, **SETTINGS), "--out", folder / "run")
    return folder / "run"


def arguments(alone, run, *settings):
    return ["train", alone.parent / "recipe.yaml", "--out", run, *(f"--set=training.{each}" for each in settings)]


def assert_same(run, alone):
    logs = [json.loads((each / "run.json").read_text())["history"] for each in (run, alone)]
    losses = [[entry["eval_loss"] for entry in log if "eval_loss" in entry] for log in logs]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    weights = [load_file(each / "model" / "adapter_model.safetensors") for each in (run, alone)]
    torch.testing.assert_close(*weights, atol=5e-4, rtol=0)


@contextmanager
def started(command, log):
    with log.open("w") as file:
        process = psutil.Popen(command, stdout=file, stderr=file)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def finish_after_killing_a_worker(process, run, log):
    def saved_twice():
        assert process.poll() is None, log.read_text()
        return any(int(mark.parent.name.split("-")[1]) > 2 for mark in run.glob("checkpoints/*/complete"))

    wait_until(saved_twice, 240)
    # Libraries start small helpers too.
    max(process.children(recursive=True), key=lambda each: each.memory_info().rss).kill()
    assert process.wait(240) == 0, log.read_text()
    assert "Resuming from step" in log.read_text()


def test_ddp_under_torchrun_matches_one_process_though_a_worker_is_killed(alone, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    torchrun = [BIN / "torchrun", "--nproc-per-node=2", "--max-restarts=1", "--standalone", "--local-addr=127.0.0.1"]
    with started([*torchrun, "-m", "tunedock", *arguments(alone, run, "checkpoint_seconds=0")], log) as process:
        finish_after_killing_a_worker(process, run, log)
    assert log.read_text().count("validation:\n") == 1
    assert_same(run, alone)


def test_zero3_resumes_after_a_worker_is_killed_and_packages_like_any_run(alone, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    command = arguments(alone, run, "strategy=zero3", "offload=true", "checkpoint_seconds=0")
    with started([TUNEDOCK, *command], log) as process:
        finish_after_killing_a_worker(process, run, log)
    assert_same(run, alone)
    package(run, tmp_path / "releases")


@pytest.mark.parametrize("settings", [("strategy=zero2", "offload=true"), ("strategy=ddp",)], ids=["zero2", "ddp"])
def test_a_generator_trains_as_in_one_process(tmp_path, settings):
    # With a few long rows, one process reads its share in parts while the other does not.
    rows = [(text if at % 7 else (text * 9)[:150], label) for at, (text, label) in enumerate(ROWS[:41])]
    file = write_csv(tmp_path / "rows.csv", rows, ("prompt", "answer"))
    base = save_tiny_generator(tmp_path / "base")
    recipe = write_recipe(tmp_path, base, {"train": file, "validation": file}, **SETTINGS | {"steps": 6})
    command = ["train", recipe, "--set=task=generation", "--out"]
    tunedock(*command, tmp_path / "alone")
    options = (f"--set=training.{each}" for each in (*settings, "gradient_checkpointing=true"))
    tunedock(*command, tmp_path / "run", *options)
    assert_same(tmp_path / "run", tmp_path / "alone")


def test_ray_trains_over_two_nodes(alone, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    node = [
        BIN / "ray",
        "start",
        "--block",
        "--num-cpus=1",
        "--node-ip-address=127.0.0.1",
        "--object-store-memory=80000000",
    ]
    head = ["--head", "--port=6379", "--include-dashboard=false", "--disable-usage-stats"]
    with ExitStack() as stack:
        for name, options in {"head": head, "second": ["--address=127.0.0.1:6379"]}.items():
            stack.enter_context(started([*node, *options], tmp_path / name))
            wait_until(lambda name=name: "Ray runtime started" in (tmp_path / name).read_text())
        monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
        process = stack.enter_context(
            started([TUNEDOCK, *arguments(alone, tmp_path / "run", "strategy=ray")], tmp_path / "log")
        )
        assert process.wait(240) == 0, (tmp_path / "log").read_text()
    assert "world_rank=1" in (tmp_path / "log").read_text()
    assert_same(tmp_path / "run", alone)


def test_parallel_trials_are_logged_to_a_real_mlflow_server(alone, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    monkeypatch.chdir(tmp_path)

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", 5000)) == 0

    server = [BIN / "mlflow", "server", "--port=5000", "--workers=1", f"--backend-store-uri=sqlite:///{tmp_path}/db"]
    with started(server, tmp_path / "log"):
        wait_until(listening)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5000")
        tunedock("tune", *arguments(alone, "run", "steps=12")[1:], "--set=search={trials: 3, parallel: 2}")
        from mlflow import MlflowClient

        client = MlflowClient()
        runs = {
            run.info.run_name: run
            for run in client.search_runs([client.get_experiment_by_name("sentiment").experiment_id])
        }
        losses = client.get_metric_history(runs["trial 1"].info.run_id, "eval_loss")
    record, whole = json.loads((tmp_path / "run" / "run.json").read_text()), runs.pop("run")
    assert whole.info.status == "FINISHED"
    assert whole.data.metrics["validation_macro_f1"] == pytest.approx(record["scores"]["macro_f1"])
    assert whole.data.tags["data.train"] == record["data_digests"]["train"]
    assert len(runs) == 3 and losses[0].step == 4
    for trial in record["trials"]:
        logged = runs[f"trial {trial['number']}"].data
        assert (logged.tags["mlflow.parentRunId"], logged.tags["outcome"]) == (whole.info.run_id, trial["outcome"])
        assert float(logged.params["training.learning_rate"]) == trial["settings"]["learning_rate"]
    assert "Cannot log to MLflow" in refusal(*arguments(alone, "other"))


def test_zero3_divides_a_large_model_in_16_bits_and_keeps_its_precision(tmp_path, monkeypatch):
    # Every process has to count the tiny model as large.
    (tmp_path / "sitecustomize.py").write_text("from tunedock import memory\nmemory.LARGE_MODEL_WEIGHTS = 0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(memory, "LARGE_MODEL_WEIGHTS", 0)
    base = save_in_16_bits(save_tiny_generator(tmp_path / "base", intermediate_size=2048))
    training = {"method": "full", "steps": 4, "learning_rate": 0.001, "precision": "float32"}
    scores = []
    for strategy in ("single", "zero3"):
        (folder := tmp_path / strategy).mkdir()
        run = train_writer(folder, base, strategy=strategy, **training)
        scores.append(json.loads((run / "run.json").read_text())["scores"]["perplexity"])
    assert scores[0] == pytest.approx(scores[1], rel=0.02)
    assert json.loads(package(run, tmp_path).read_text())["stored_precision"] == "bfloat16"

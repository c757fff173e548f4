import json
import math
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file
from transformers import Trainer

from tests.support.commands import TUNEDOCK, predictions, refusal, tunedock, wait_until, write_csv, write_recipe
from tests.support.models import REVIEWS, review_rows, save_tiny_model
from tunedock.recipe import Training
from tunedock.runs import Run
from tunedock_training.models.precision import choose_precision
from tunedock_training.runs.claiming import claimed

ONE_FIT = {"validation_fraction": 0.1}


def train(folder, base_model, name="run", data=ONE_FIT, **training):
    tunedock("train", write_recipe(folder, base_model, data, **training), "--out", folder / name)
    return folder / name


def record(run):
    return json.loads((run / "run.json").read_text())


def weights(run):
    return load_file(next((run / "model").glob("*model.safetensors")))


def changed_parts(run, base_model):
    base = {f"bert.{name}": value for name, value in load_file(base_model / "model.safetensors").items()}
    names = [name for name, value in weights(run).items() if name not in base or not torch.equal(value, base[name])]
    parts = ("embeddings", "layer.0", "layer.1", "classifier")
    return {part for part in parts if any(part in name for name in names)}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"layer.0", "layer.1", "classifier"}),
        ({"freeze_layers": 1}, {"layer.1", "classifier"}),
        ({"method": "head"}, {"classifier"}),
        ({"method": "full"}, {"embeddings", "layer.0", "layer.1", "classifier"}),
        ({"method": "full", "freeze_embeddings": True, "freeze_layers": 1}, {"layer.1", "classifier"}),
    ],
)
def test_only_what_is_unlocked_learns(tmp_path, base_model, settings, expected):
    run = train(tmp_path, base_model, steps=3, head="transformers", **settings)
    assert changed_parts(run, base_model) == expected
    assert len(predictions(run, REVIEWS)) == len(review_rows())


@pytest.mark.parametrize("method", ["head", "full"])
def test_a_cosine_head_is_saved_beside_a_plain_backbone(tmp_path, base_model, method):
    run = train(tmp_path, base_model, steps=3, method=method)
    base, saved = (load_file(folder / "model.safetensors") for folder in (base_model, run / "model"))
    assert saved.keys() < base.keys() and (run / "model" / "head.safetensors").exists()
    assert all(torch.equal(saved[name], base[name]) for name in saved) == (method == "head")


def test_an_overflowed_gradient_is_left_out_of_the_record(tmp_path, base_model, monkeypatch):
    monkeypatch.setattr(Trainer, "_get_grad_norm", lambda *_, **__: torch.tensor(math.inf))
    logged = [entry for entry in record(train(tmp_path, base_model, steps=10))["history"] if "loss" in entry]
    assert logged and not any("grad_norm" in entry for entry in logged)


def test_the_rate_warms_up_and_then_follows_a_cosine(tmp_path, base_model):
    history = record(train(tmp_path, base_model, steps=60, warmup=0.25, learning_rate=0.001))["history"]
    rates = {entry["step"] - 1: entry["learning_rate"] for entry in history if "learning_rate" in entry}
    expected = {at: at / 15 if at < 15 else (1 + math.cos(math.pi * (at - 15) / 45)) / 2 for at in range(9, 60, 10)}
    assert rates == pytest.approx({at: 0.001 * share for at, share in expected.items()})


def test_accumulation_gives_the_gradient_of_one_large_batch(tmp_path):
    base = save_tiny_model(tmp_path / "base", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    settings = {"epochs": 1, "precision": "float32"}
    whole, parts = (record(train(tmp_path, base, f"run{n}", **settings, gradient_accumulation=n)) for n in (1, 4))
    for key in ("loss", "grad_norm"):
        assert parts["history"][0][key] == pytest.approx(whole["history"][0][key], rel=1e-3)


def test_the_best_checkpoint_is_kept_and_not_the_last(tmp_path, base_model):
    # With its labels turned round, the validation score falls as the model learns.
    flipped = [(text, "positive" if label == "negative" else "negative") for text, label in review_rows()]
    validation = write_csv(tmp_path / "validation.csv", flipped)
    run = train(
        tmp_path, base_model, data={"validation": validation}, epochs=12, learning_rate=0.005, head="transformers"
    )
    by_epoch = [entry["eval_macro_f1"] for entry in record(run)["history"] if "eval_macro_f1" in entry]
    assert len(by_epoch) == 12 and by_epoch[-1] < max(by_epoch) - 0.1
    scores = json.loads(tunedock("evaluate", run, validation, "--json"))
    assert scores["macro_f1"] == pytest.approx(max(by_epoch), abs=0.02)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, base_model):
    settings = {"steps": 120, "learning_rate": 0.01}
    uninterrupted = train(tmp_path, base_model, "whole", **settings)
    recipe, run = write_recipe(tmp_path, base_model, ONE_FIT, checkpoint_seconds=0, **settings), tmp_path / "killed"
    command = [TUNEDOCK, "train", recipe, "--out", run]

    def saved_past_the_first_epoch():
        return any(int(mark.parent.name.split("-")[1]) > 14 for mark in run.glob("checkpoints/*/complete"))

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_until(saved_past_the_first_epoch)
        process.kill()
    assert "did not finish" in refusal("package", run, "--out", tmp_path / "releases")
    half_written = run / "checkpoints" / "checkpoint-119"
    half_written.mkdir()
    (half_written / "trained.safetensors").write_bytes(b"half")

    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "Resuming from step" in log and "120/120" in log
    torch.testing.assert_close(weights(run), weights(uninterrupted))
    assert not (run / "checkpoints").exists()


def test_a_run_is_never_overwritten(tmp_path, base_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = write_recipe(tmp_path, base_model, steps=2)
    assert "run: runs/sentiment\n" in tunedock("train", recipe)
    written = (tmp_path / "runs/sentiment/run.json").stat().st_mtime_ns
    assert "run: runs/sentiment\n" in tunedock("train", recipe)
    assert "run: runs/sentiment-2\n" in tunedock("train", recipe, "--set", "training.seed=1")
    assert "another recipe" in refusal("train", recipe, "--set", "training.seed=1", "--out", "runs/sentiment")
    assert "other files" in refusal("train", recipe, "--out", ".")
    assert (tmp_path / "runs/sentiment/run.json").stat().st_mtime_ns == written


def test_two_processes_cannot_train_in_one_folder(tmp_path, run):
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("run.json"))
    with claimed(Run(copy), (copy / "fingerprint").read_text()):
        assert "Another process" in refusal("train", run.parent / "recipe.yaml", "--out", copy)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"freeze_layers": 3}, "allows up to 2"),
        ({"freeze_layers": 2}, "method: head"),
        ({"max_length": 65}, "at most 64 tokens"),
        ({"learning_rate": 1e30, "method": "full", "steps": 10}, "diverged"),
    ],
)
def test_settings_that_cannot_work_are_named(tmp_path, base_model, settings, message):
    assert message in refusal("train", write_recipe(tmp_path, base_model, **settings), "--out", tmp_path / "run")
    assert not (tmp_path / "run" / "run.json").exists()


@pytest.mark.parametrize(("native_bfloat16", "expected"), [(True, torch.bfloat16), (False, torch.float16)])
def test_a_gpu_gets_the_mixed_precision_that_it_has(monkeypatch, native_bfloat16, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: native_bfloat16 or including_emulation
    )
    assert choose_precision(Training()) == expected

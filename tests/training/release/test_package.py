import csv
import hashlib
import json
import os
import shutil
import subprocess
import zipfile

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file

from tests.support.commands import (
    TUNEDOCK,
    archive_of,
    package,
    predictions,
    refusal,
    tunedock,
    write_csv,
    write_recipe,
)
from tests.support.models import REVIEWS, review_rows, save_tiny_model


def test_the_release_file_describes_the_archive(run, release):
    described, content = json.loads(release.read_text()), archive_of(release).read_bytes()
    assert (described["digest"], described["size"]) == (hashlib.sha256(content).hexdigest(), len(content))
    assert described["labels"] == ["negative", "positive"]
    evaluated = json.loads(tunedock("evaluate", archive_of(release), run / "validation.jsonl", "--json"))
    assert evaluated == {"rows": described["gate"]["rows"], **described["scores"]}


def test_another_process_builds_the_same_bytes_and_spares_the_temporary_folder(run, release, tmp_path):
    (tmp_path / "sentiment").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path), "TZ": "Asia/Tokyo"}
    command = [TUNEDOCK, "package", run, "--out", "out", "--data", REVIEWS]
    subprocess.run(command, cwd=tmp_path, env=environment, umask=0o077, check=True)
    assert (tmp_path / "out" / release.name).read_text() == release.read_text()
    assert (tmp_path / "sentiment").is_dir()


def test_the_archive_holds_no_pickle_no_row_and_no_path(run, release, base_model):
    with zipfile.ZipFile(archive_of(release)) as archive:
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
        suffixes = {name.rpartition(".")[2] for name in archive.namelist()}
    assert suffixes == {"json", "py", "safetensors", "txt", "yaml"}
    content = archive_of(release).read_bytes()
    for private in (str(run.parent), str(base_model), *(text for text, _ in review_rows())):
        assert private.encode() not in content


def test_the_gate_writes_nothing_if_the_merge_loses_the_adapter(run, tmp_path, monkeypatch):
    monkeypatch.setattr(PeftModel, "merge_and_unload", lambda self: self.unload(), raising=False)
    assert "fails its probes" in refusal("package", run, "--out", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_gate_catches_what_the_probes_miss(run, tmp_path, monkeypatch):
    def merge_and_damage_one_word(self):
        merged = self.base_model.merge_and_unload()
        word = json.loads((run / "model" / "tokenizer.json").read_text())["model"]["vocab"]["soup"]
        merged.get_input_embeddings().weight.data[word] *= -1
        return merged

    monkeypatch.setattr(PeftModel, "merge_and_unload", merge_and_damage_one_word, raising=False)
    assert "does not answer as the trained" in refusal("package", run, "--out", tmp_path, "--data", REVIEWS)
    assert list(tmp_path.iterdir()) == []


def test_an_adapter_with_a_renamed_key_does_not_load(run, tmp_path):
    adapter = shutil.copytree(run, tmp_path / "run") / "model" / "adapter_model.safetensors"
    weights = load_file(adapter)
    name = next(name for name in weights if "lora_B" in name)
    weights[f"prefix.{name}"] = weights.pop(name)
    save_file({key: value.clone() for key, value in weights.items()}, adapter)
    assert "does not fit its model" in refusal("evaluate", tmp_path / "run", REVIEWS)


def test_a_changed_base_model_is_noticed_and_the_archive_does_not_need_it(tmp_path):
    base = save_tiny_model(tmp_path / "base")
    tunedock("train", write_recipe(tmp_path, base, steps=2), "--out", tmp_path / "run")
    release = package(tmp_path / "run", tmp_path / "releases")
    save_tiny_model(base, seed=1)
    assert "has changed" in refusal("evaluate", tmp_path / "run", REVIEWS)
    assert "accuracy" in tunedock("evaluate", release, REVIEWS)


def test_a_new_version_keeps_the_earlier_archive(run, tmp_path):
    first = archive_of(package(run, tmp_path))
    second = archive_of(package(run, tmp_path, "--positive-label", "negative"))
    assert sorted(tmp_path.iterdir()) == sorted([first, second, tmp_path / "sentiment.json"])


def test_a_file_that_is_no_release_is_not_overwritten(run, tmp_path):
    (tmp_path / "sentiment.json").write_text("[1, 2]")
    assert "is not a release file" in refusal("package", run, "--out", tmp_path)
    assert (tmp_path / "sentiment.json").read_text() == "[1, 2]"


def test_a_model_that_was_fine_tuned_elsewhere_is_packaged_as_it_is(tmp_path):
    folder = save_tiny_model(tmp_path / "My_Model.v2", "gpt2", labels=["positive", "negative"])
    release = package(folder, tmp_path / "releases", "--data", REVIEWS)
    assert release.name == "my-model-v2.json"
    assert predictions(release, REVIEWS) == predictions(folder, REVIEWS)


def test_models_that_would_answer_wrongly_or_run_code_are_refused(tmp_path, base_model):
    def message(folder):
        return refusal("package", folder, "--out", tmp_path / "out")

    assert "no trained head" in message(base_model)
    multi = save_tiny_model(tmp_path / "multi", labels=["a", "b"], problem_type="regression")
    assert "regression" in message(multi)

    folder = save_tiny_model(tmp_path / "model", labels=["a", "b"])
    for path in folder.glob("tokenizer*"):
        path.unlink()
    assert "tokenizer" in message(folder)
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text('{"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}')
    assert "built into transformers" in message(folder)
    assert not (tmp_path / "ran").exists()
    (folder / "model.safetensors").unlink()
    torch.save({}, folder / "pytorch_model.bin")
    assert "pickled weights are not read" in message(folder)


def test_predict_keeps_every_row_and_column_in_order(release, tmp_path):
    rows = [("7", "=good", "old"), ("8", "", "old"), ("9", "The soup was delicious.", "old")]
    file, out = write_csv(tmp_path / "in.csv", rows, ("id", "review", "prediction")), tmp_path / "out.csv"
    tunedock("predict", release, file, "--text", "review", "--out", out)
    header, *written = csv.reader(out.read_text(encoding="utf-8-sig").splitlines())
    assert header[:5] == ["id", "review", "prediction", "prediction_new", "score_negative"]
    assert [(*row[:3], bool(row[3])) for row in written] == [
        ("7", "'=good", "old", True),
        (*rows[1], False),
        (*rows[2], True),
    ]
    assert "already exists" in refusal("predict", release, file, "--out", out)


@pytest.mark.parametrize("model", ["no/such/folder", "missing.mar"])
def test_a_missing_model_is_named(model):
    assert model in refusal("evaluate", model, REVIEWS)


def test_a_model_below_the_recipes_minimum_is_not_packaged(base_model, tmp_path):
    tunedock(
        "train", write_recipe(tmp_path, base_model, steps=1), "--set=minimum_score=0.99", "--out", tmp_path / "run"
    )
    assert "below 0.99" in refusal("package", tmp_path / "run", "--out", tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


def test_a_multi_label_model_from_elsewhere_gives_every_label_over_a_half(tmp_path):
    folder = save_tiny_model(tmp_path / "tags", labels=["a", "b", "c"], problem_type="multi_label_classification")
    for row in predictions(package(folder, tmp_path / "out"), REVIEWS):
        assert row["prediction"] == [label for label in "abc" if row[f"score_{label}"] >= 0.5]

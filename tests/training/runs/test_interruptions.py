"""Work that is cut short at any moment leaves nothing that looks finished, and spares the results before it."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors import SafetensorError
from transformers import PreTrainedModel

from tests.support.commands import archive_of, digest_of, package, refusal, tunedock, write_recipe
from tunedock.files import file_digest
from tunedock.runs import Run


def cut_short(folder, *command):
    """A copy of the folder in which the command finished, and then one for each moment at which it was stopped."""
    subprocess.run(
        [sys.executable, "-m", "tests.support.faults", folder, *command],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "CUDA_VISIBLE_DEVICES": ""},
        check=True,
    )
    copies = sorted(folder.parent.glob(f"{folder.name}-*"), key=lambda copy: int(copy.name.rpartition("-")[2]))
    assert len(copies) > 3
    return copies


def visible(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path: file_digest(folder / path) for path in files if not any(part[0] == "." for part in path.parts)}


def test_training_is_either_whole_or_resumes_to_the_same_model(base_model, run, tmp_path):
    shutil.copytree(run, tmp_path / "work/runs/sentiment")
    recipe = write_recipe(tmp_path, base_model, {"validation_fraction": 0.1}, steps=2, checkpoint_seconds=0)
    finished, *stopped = cut_short(tmp_path / "work", "train", recipe)
    expected = Run(finished / "runs/sentiment-2").record().manifest.probes
    for copy in stopped:
        assert visible(copy / "runs/sentiment") == visible(run)
        new = Run(copy / "runs/sentiment-2")
        if new.finished():
            assert visible(new.model) == visible(finished / "runs/sentiment-2/model")
        elif new.started():
            assert "did not finish" in refusal("package", new.folder, "--out", tmp_path / "releases")
        tunedock("train", recipe, "--out", new.folder)
        for probe, whole in zip(new.record().manifest.probes, expected, strict=True):
            assert probe.output == pytest.approx(whole.output, abs=1e-3)
        assert not new.checkpoints.exists()


def test_packaging_leaves_the_earlier_release_or_the_whole_new_one(release, run, tmp_path):
    shutil.copytree(release.parent, tmp_path / "work/releases")
    copies = cut_short(tmp_path / "work", "package", run, "--positive-label", "negative")
    before, after = visible(release.parent), visible(copies[0] / "releases")
    assert before[Path(release.name)] != after[Path(release.name)]
    # The archive comes first, and is then of no harm.
    assert all(visible(copy / "releases") in (before, after | before, after) for copy in copies)

    left = next(left for copy in reversed(copies) for left in copy.glob("releases/.packaging-*"))
    os.utime(left, (0, 0))
    package(run, left.parent)
    assert not left.exists()


def test_an_upload_is_whole_or_absent(release, second_release, tmp_path):
    old, new = ({Path(f"{digest_of(each)}.mar"): digest_of(each)} for each in (release, second_release))
    (store := tmp_path / "work/store").mkdir(parents=True)
    shutil.copy(archive_of(release), store / f"{digest_of(release)}.mar")
    finished, *stopped = cut_short(store.parent, "upload", digest_of(second_release), archive_of(second_release))
    assert all(visible(copy / "store") in (old, old | new) for copy in stopped)
    assert visible(finished / "store") == old | new


@pytest.mark.parametrize("kind", [OSError, SafetensorError])
def test_a_full_disk_is_one_message(release, run, tmp_path, monkeypatch, kind):
    def fail(*_, **__):
        raise kind(f"I/O error: {os.strerror(errno.ENOSPC)}")

    folder = shutil.copytree(release.parent, tmp_path / "releases")
    monkeypatch.setattr(PreTrainedModel, "save_pretrained", fail)
    assert "Free some space" in refusal("package", run, "--out", folder, "--positive-label", "negative")
    assert visible(folder) == visible(release.parent)
    assert not list(folder.glob(".*"))


def test_a_disk_that_fills_under_the_optimizers_state_is_named(base_model, tmp_path, monkeypatch):
    def fail(*_, **__):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        raise RuntimeError("unexpected pos 576 vs 534")

    monkeypatch.setattr(torch, "save", fail)
    assert "Free some space" in refusal("train", write_recipe(tmp_path, base_model, steps=1), "--out", tmp_path / "run")

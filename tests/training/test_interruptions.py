"""Packaging that is cut short leaves nothing that looks finished, and spares the release before it."""

import errno
import os
import shutil
import signal
import subprocess

import pytest
from safetensors import SafetensorError
from transformers import PreTrainedModel

from tests.support.commands import TUNEDOCK, package, refusal, wait_until


@pytest.fixture
def earlier(release, tmp_path):
    """A folder with a release in it, and a check that it holds just that."""
    folder = shutil.copytree(release.parent, tmp_path / "releases")

    def visible():
        return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}

    before = visible()
    yield folder
    assert visible() == before


def test_a_killed_package_is_swept_up_by_a_later_one(earlier, run):
    with subprocess.Popen([TUNEDOCK, "package", run, "--out", earlier, "--positive-label", "negative"]) as process:
        wait_until(lambda: list(earlier.glob(".packaging-*/contents/model/*.safetensors")))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    (left,) = earlier.glob(".packaging-*")
    os.utime(left, (0, 0))
    package(run, earlier)
    assert not left.exists()


@pytest.mark.parametrize("kind", [OSError, SafetensorError])
def test_a_full_disk_is_one_message(earlier, run, monkeypatch, kind):
    def fail(*_, **__):
        raise kind(f"I/O error: {os.strerror(errno.ENOSPC)}")

    monkeypatch.setattr(PreTrainedModel, "save_pretrained", fail)
    assert "Free some space" in refusal("package", run, "--out", earlier, "--positive-label", "negative")
    assert not list(earlier.glob(".*"))

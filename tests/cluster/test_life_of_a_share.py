"""The upload resource, `push` and `prune`, with the real engine and SDK against a fake share. The tests go in order."""

import hashlib
import os
import subprocess
import time
from pathlib import Path

import pulumi
import pytest
from pulumi.automation import CommandError

from tests.support.commands import archive_of, digest_of, refusal, release_with, tunedock
from tests.support.engine import Project
from tests.support.fake_storage import FakeShare
from tests.support.loopback import TOKEN, serving
from tests.support.mocks import write_release
from tunedock.release import Release
from tunedock_infra.resources import Archive
from tunedock_infra.workload.model import files_of

pytestmark = pytest.mark.cluster


class Stack(Project):
    def __init__(self, folder, share):
        self.share, self.release = share, folder / write_release(folder)
        super().__init__(folder, program=self._program)

    def _program(self):
        (file,) = files_of(Release.read(self.release), self.release)
        Archive("sentiment", file, self.share.url, None, None)
        pulumi.export("store", self.share.url)

    def use(self, content):
        release_with(self.release, content, self.release.parent)
        return self.share.folder / f"{digest_of(self.release)}.mar"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("share")
    share = FakeShare(folder / "share")
    with pytest.MonkeyPatch.context() as monkeypatch, serving(folder / "azure", monkeypatch, share):
        stack = Stack(folder, share)
        stack.enter(monkeypatch)
        yield stack


def test_push_needs_a_deployed_stack(stack):
    assert "is not deployed. Run `pulumi up" in refusal("push", stack.release, "--to", "test")
    assert "no stack named" in refusal("push", stack.release, "--to", "other")


def test_create_then_nothing_then_update(stack):
    first = stack.use(b"first")
    assert stack.up()["create"] and first.read_bytes() == b"first"
    stack.share.requests.clear()
    assert stack.up() == {} and stack.share.requests == []
    second = stack.use(b"second")
    assert stack.up() == {"update": 1} and second.read_bytes() == b"second" and first.exists()
    assert TOKEN not in stack.state_text()


@pytest.mark.parametrize("tamper", [Path.unlink, lambda path: path.write_bytes(b"SECOND")], ids=["gone", "changed"])
def test_refresh_notices_tampering_and_up_repairs_it(stack, tamper):
    tamper(stored := stack.use(b"second"))
    stack.refresh()
    assert stack.up() == {"update": 1} and stored.read_bytes() == b"second"


def test_a_failed_update_shows_no_traceback_and_stops_prune(stack):
    stack.use(b"third")
    archive_of(stack.release).write_bytes(b"damaged")
    with pytest.raises(CommandError, match="is corrupt") as failure:
        stack.up()
    assert "Traceback" not in str(failure.value)
    stack.refresh()
    assert "did not succeed" in refusal("prune", "test", "--older-than=0", "--yes")


def test_what_was_pushed_deploys_without_its_archive(stack):
    stored = stack.use(b"third")
    assert "uploaded to" in tunedock("push", stack.release, "--to", "test")
    archive_of(stack.release).unlink()
    assert "already in" in tunedock("push", stack.release, "--to", "test")
    assert stack.up() == {"update": 1} and stored.read_bytes() == b"third"


def test_prune_removes_only_what_is_old_and_that_nothing_names(stack):
    def store(name, days):
        (stack.share.folder / name).touch()
        os.utime(stack.share.folder / name, (time.time() - days * 86400,) * 2)
        return name

    def git(*arguments):
        subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments], check=True)

    git("init", "--quiet")
    for digest in "ab":
        git("add", write_release(stack.folder, "replaced-lately", digest))
        git("commit", "--quiet", "--message", "Release")
    write_release(stack.folder, "not-committed", "c")
    write_release(stack.folder / "elsewhere", "of-another-stack", "d")
    (stack.folder / "Pulumi.other.yaml").write_text(
        "config: {'tunedock:models': {m: {canary: {release: elsewhere/releases/of-another-stack.json}}}}"
    )
    deployed = store(f"{digest_of(stack.release)}.mar", 90)
    stack.use(b"the next, which is not deployed yet")
    recent = [f"{hashlib.sha256(content).hexdigest()}.mar" for content in (b"first", b"second")]
    kept = [deployed, *recent, *(store(f"{digest * 64}.mar", 90) for digest in "abcd"), store("notes.txt", 90)]
    kept.append(store(f".{'e' * 64}.mar.00000000.partial", 0))
    unused = [store(f"{'f' * 64}.mar", 31), store(f".{'e' * 64}.mar.11111111.partial", 2)]

    assert "--yes to remove 2 files" in tunedock("prune", "test")
    assert stack.share.names() == sorted(kept + unused)
    tunedock("prune", "test", "--yes")
    assert stack.share.names() == sorted(kept)


def test_destroy_keeps_the_archives(stack):
    before = stack.share.names()
    stack.stack.destroy()
    assert stack.share.names() == before

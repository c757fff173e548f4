"""The real SDK against a fake share."""

import hashlib
import os
import random
import subprocess
import sys
import tempfile
import threading
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.fake_storage import FakeShare
from tests.support.loopback import Reply, serving, storage_error, write_program
from tunedock.errors import UserError
from tunedock.files import file_digest
from tunedock_infra.clients.stores import azure_storage, open_store
from tunedock_infra.clients.stores.upload import Upload
from tunedock_infra.providers import ArchiveProvider

CONTENT = random.Random(0).randbytes(9 * 2**20 + 1)
DIGEST = hashlib.sha256(CONTENT).hexdigest()
UPLOAD = """
import pathlib, re, sys
from tunedock_infra.clients.stores import open_store
open_store(sys.argv[1]).put(pathlib.Path(sys.argv[2]), sys.argv[3])
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


@pytest.fixture
def share(tmp_path, monkeypatch):
    share = FakeShare(tmp_path / "share")
    with serving(tmp_path / "azure", monkeypatch, share):
        yield share


@pytest.fixture
def archive(tmp_path):
    (tmp_path / "model.mar").write_bytes(CONTENT)
    return tmp_path / "model.mar"


def is_write(request):
    return request.query.get("comp") == "range"


def test_an_archive_goes_up_whole_once_and_can_be_listed_and_removed(share, archive):
    store = open_store(share.url)
    assert [Upload(DIGEST, archive).run(store) for _ in range(2)] == [True, False]
    assert [query.get("comp") for method, _, query in share.requests if method == "GET"] == ["rangelist"]
    assert (share.folder / f"{DIGEST}.mar").read_bytes() == CONTENT
    ((name, size, written),) = store.entries()
    assert size == len(CONTENT) and abs(datetime.now(UTC) - written) < timedelta(minutes=1)
    store.remove(name)
    assert share.names() == []


def test_a_refresh_downloads_an_archive_only_if_it_was_written_since_it_was_hashed(share, archive):
    provider = ArchiveProvider()

    def refresh(state):
        share.requests.clear()
        state = provider.read("id", state).outs
        return state, state["intact"], any(method == "GET" for method, _, _ in share.requests)

    state = provider.create({"digest": DIGEST, "store": share.url, "local": str(archive)}).outs
    assert refresh(state)[1:] == (True, False)
    (share.folder / f"{DIGEST}.mar").write_bytes(CONTENT)
    state, *first = refresh(state)
    assert (*first, *refresh(state)[1:]) == (True, True, True, False)
    (share.folder / f"{DIGEST}.mar").write_bytes(CONTENT[::-1])
    state, *first = refresh(state)
    assert (*first, *refresh(state)[1:]) == (False, True, False, False)


def test_promotion_needs_no_local_archive_and_refuses_a_damaged_one(share, archive, tmp_path):
    dev, prod = open_store(share.url), open_store(str(tmp_path / "prod"))
    promotion = Upload(DIGEST, tmp_path / "absent.mar", [dev])
    (share.folder / f"{DIGEST}.mar").write_bytes(CONTENT[:-1])
    with pytest.raises(UserError, match="is corrupt"):
        promotion.run(prod)
    dev.put(archive, DIGEST)
    assert promotion.run(prod) and prod.is_intact(DIGEST)


def test_a_corrupt_archive_leaves_nothing(share, archive):
    archive.write_bytes(CONTENT[::-1])
    with pytest.raises(UserError, match=r"model\.mar is corrupt"):
        open_store(share.url).put(archive, DIGEST)
    assert share.names() == []


def test_promotion_to_a_share_needs_no_room_on_this_machine(share, archive, tmp_path, monkeypatch):
    (dev := open_store(str(tmp_path / "dev"))).put(archive, DIGEST)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert Upload(DIGEST, tmp_path / "absent.mar", [dev]).run(open_store(share.url))
    assert (share.folder / f"{DIGEST}.mar").read_bytes() == CONTENT


@pytest.mark.parametrize(("status", "code"), [(403, "AuthorizationPermissionMismatch"), (503, "ServerBusy")])
def test_a_passing_refusal_is_retried(share, archive, status, code):
    refusals = [storage_error(status, code)] * 2
    share.interfere = lambda request: refusals.pop() if is_write(request) and refusals else None
    open_store(share.url).put(archive, DIGEST)
    assert not refusals and (share.folder / f"{DIGEST}.mar").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("AuthorizationPermissionMismatch", "azure.admins"),
        ("AuthorizationFailure", "azure.allowed_from .* own Azure region.* azure.allowed_subnets"),
        ("ShareSizeLimitReached", "tunedock prune"),
    ],
)
def test_a_lasting_refusal_names_its_remedy(share, archive, monkeypatch, code, remedy):
    monkeypatch.setitem(azure_storage.PROPAGATION_SECONDS, code, 0)
    share.interfere = lambda request: storage_error(403, code)
    with pytest.raises(UserError, match=remedy):
        open_store(share.url).put(archive, DIGEST)


def test_being_signed_out_says_so_without_retrying(share, tmp_path):
    write_program(tmp_path / "azure" / "az", f"echo >>{tmp_path}/calls; echo \"Please run 'az login'\" >&2; exit 1")
    with pytest.raises(UserError, match="Run `az login`"):
        open_store(share.url).has(DIGEST)
    assert (tmp_path / "calls").read_text() == "\n"


def test_a_lost_range_is_noticed_and_leaves_nothing(share, archive):
    share.interfere = lambda request: Reply(201) if is_write(request) and len(request.body) < 2**22 else None
    with pytest.raises(UserError, match="changed on its way"):
        open_store(share.url).put(archive, DIGEST)
    assert share.names() == []


def test_an_upload_killed_halfway_leaves_nothing_that_looks_valid(share, archive):
    halfway, killed = threading.Event(), threading.Event()

    def stall(request):
        if is_write(request) and not request.headers["x-ms-range"].startswith("bytes=0-"):
            halfway.set()
            killed.wait()
            return storage_error(500, "InternalError")
        return None

    share.interfere = stall
    with subprocess.Popen([sys.executable, "-c", UPLOAD, share.url, archive, DIGEST]) as upload:
        was_halfway = halfway.wait(60)
        upload.kill()
    killed.set()
    assert was_halfway and [name[-8:] for name in share.names()] == [".partial"]
    assert not open_store(share.url).has(DIGEST)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_archive(share, archive):
    os.truncate(archive, int(os.environ.get("TUNEDOCK_TEST_UPLOAD_MB", 400)) * 10**6)
    peak_kib = int(subprocess.check_output([sys.executable, "-c", UPLOAD, share.url, archive, file_digest(archive)]))
    print(f"peak memory: {peak_kib * 1024 / 1e6:.0f} MB")
    (share.folder / share.names()[0]).unlink()
    assert peak_kib * 1024 < 300e6

"""Uploading, registering and downloading, with Azure's SDKs against fakes."""

import hashlib
import json
import random

import pytest

from tests.support.azure_mocks import ENDPOINT_KEY, WORKSPACE
from tests.support.commands import package, refusal, tunedock, write_recipe
from tests.support.fake_storage import FakeContainer
from tests.support.fake_workspace import ENDPOINT, FakeWorkspace
from tests.support.loopback import TOKEN, Reply, Service, serving, storage_error, write_program
from tests.support.models import REVIEWS, save_tiny_model
from tunedock.errors import UserError
from tunedock.release import base_path
from tunedock_infra.clients.azureml import download
from tunedock_infra.clients.azureml.assets import asset_uri, register
from tunedock_infra.clients.azureml.download import download_asset
from tunedock_infra.clients.azureml.traffic import set_traffic
from tunedock_infra.clients.stores import open_store

CONTENT = random.Random(0).randbytes(9 * 2**20 + 1)
DIGEST = hashlib.sha256(CONTENT).hexdigest()


class FakeScoring(Service):
    def __init__(self):
        super().__init__()
        self.key, self.digest = ENDPOINT_KEY, DIGEST

    def receive(self, request):
        if self.key and request.headers["Authorization"] != f"Bearer {self.key}":
            return Reply(403)
        return Reply(body={"result": json.loads(request.body)["text"]}, headers={"Tunedock-Digest": self.digest})


class Azure:
    def __init__(self, folder):
        self.folder = folder
        self.blobs, self.scoring, self.workspace = FakeContainer(folder / "blobs"), FakeScoring(), FakeWorkspace()

    def deploy(self, **changes):
        """Has `pulumi` report a deployed stack."""
        store = f"{self.blobs.url}/tunedock"
        outputs = {
            **{"store": store, "registry_store": store, "workspace": WORKSPACE, "digests": {"sentiment": DIGEST}},
            **{"urls": {"sentiment": f"{self.scoring.origin}/score"}, "api_keys": {"sentiment": ENDPOINT_KEY}},
            **{"endpoint_auth": "key", "models": {"sentiment": {"task": "classification"}}},
        }
        write_program(self.folder / "azure/pulumi", f"echo '{json.dumps(outputs | changes)}'")

    def register(self, content, name="My Reviews (1).CSV.gz"):
        (self.folder / name).write_bytes(content)
        return tunedock("register", name, "--name", "reviews", "--to", "dev").strip()


@pytest.fixture
def azure(tmp_path, monkeypatch):
    azure = Azure(tmp_path)
    (tmp_path / "Pulumi.yaml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TUNEDOCK_WORKSPACE", WORKSPACE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "container_url", lambda _: azure.blobs.url)
    with serving(tmp_path / "azure", monkeypatch, azure.blobs, azure.scoring, azure.workspace):
        azure.deploy()
        yield azure


def test_the_same_data_is_the_same_version_and_comes_back_with_its_format(azure):
    references = [azure.register(content) for content in (b"first", CONTENT, b"first", CONTENT)]
    assert references == ["azureml:reviews:1", "azureml:reviews:2"] * 2
    path = download_asset("azureml:reviews:2", "data")
    assert (path.name, path.read_bytes()) == ("reviews.csv.gz", CONTENT)
    azure.blobs.requests.clear()
    assert download_asset("azureml:reviews:2", "data") == path and azure.blobs.requests == []


def test_a_recipe_can_name_registered_data(azure, tmp_path, base_model):
    recipe, reference = write_recipe(tmp_path, base_model), azure.register(REVIEWS.read_bytes(), "reviews.csv")
    reports = [tunedock("check", recipe, "--json", *more) for more in ([], ["--set", f"data.train={reference}"])]
    assert json.loads(reports[0])["labels"] == json.loads(reports[1])["labels"]


def test_package_takes_a_registered_model(azure, tmp_path):
    save_tiny_model(azure.blobs.folder / "tunedock" / "model", labels=["negative", "positive"])
    register(WORKSPACE, "models", "my-bert", {"modelUri": asset_uri(WORKSPACE, "model")}, {"digest": "none"})
    packaged = package("azureml:my-bert:1", tmp_path / "releases", "--name", "mine")
    assert json.loads(packaged.read_text())["labels"] == ["negative", "positive"]


def test_data_that_changed_behind_its_version_is_refused_and_not_cached(azure):
    reference = azure.register(b"first")
    (azure.blobs.folder / azure.blobs.names()[0]).write_bytes(b"other")
    with pytest.raises(UserError, match="has changed since it became azureml:reviews:1"):
        download_asset(reference, "data")
    assert azure.register(b"first") == reference and download_asset(reference, "data").read_bytes() == b"first"


def test_an_adapter_comes_with_its_base_beside_it(azure, tmp_path):
    digests = {}
    for tag, content in (("digest", b"adapter"), ("base_digest", b"base")):
        (tmp_path / "file").write_bytes(content)
        digests[tag] = hashlib.sha256(content).hexdigest()
        open_store(f"{azure.blobs.url}/tunedock").put(tmp_path / "file", digests[tag])
    register(WORKSPACE, "models", "quotes", {"modelUri": asset_uri(WORKSPACE, f"{digests['digest']}.mar")}, digests)
    archive = download_asset("azureml:quotes:1", "models")
    assert (archive.read_bytes(), base_path(archive.parent, digests["base_digest"]).read_bytes()) == (
        b"adapter",
        b"base",
    )


def test_a_model_that_was_registered_as_a_folder_comes_whole(azure):
    for name in ("bert/config.json", "bert/pooling/config.json", "bert-large/config.json"):
        (azure.blobs.folder / "tunedock" / name).parent.mkdir(parents=True, exist_ok=True)
        (azure.blobs.folder / "tunedock" / name).write_text(name)
    register(WORKSPACE, "models", "bert", {"modelUri": asset_uri(WORKSPACE, "bert/")}, {"digest": "none"})
    folder = download_asset("azureml:bert:1", "models")
    assert sorted(path.read_text() for path in folder.parent.rglob("*.json")) == [
        "bert/config.json",
        "bert/pooling/config.json",
    ]
    assert (folder / "config.json").is_file()


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("azureml:reviews", "with its version"),
        ("azureml:reviews:9", "There is no azureml:reviews:9"),
        ("azureml:elsewhere:1", "not in blob storage"),
        ("azureml:emptied:1", "there is nothing at"),
    ],
)
def test_an_asset_that_cannot_be_had_says_why(azure, reference, message):
    register(
        WORKSPACE,
        "data",
        "elsewhere",
        {"dataType": "uri_file", "dataUri": f"{azure.scoring.origin}/a/b.csv"},
        {"digest": "none"},
    )
    register(
        WORKSPACE,
        "data",
        "emptied",
        {"dataType": "uri_file", "dataUri": asset_uri(WORKSPACE, "gone.csv")},
        {"digest": "none"},
    )
    with pytest.raises(UserError, match=message):
        download_asset(reference, "data")


def test_a_missing_workspace_or_role_names_its_remedy(azure, monkeypatch):
    azure.workspace.interfere = lambda _: Reply(403, {"error": {"code": "AuthorizationFailed", "message": "No."}})
    with pytest.raises(UserError, match="AzureML Data Scientist"):
        download_asset("azureml:reviews:1", "data")
    monkeypatch.delenv("TUNEDOCK_WORKSPACE")
    with pytest.raises(UserError, match="export TUNEDOCK_WORKSPACE="):
        download_asset("azureml:reviews:1", "data")


def test_a_failed_upload_leaves_no_blob_and_a_busy_service_is_retried(azure, tmp_path):
    (tmp_path / "model.mar").write_bytes(CONTENT)
    store, refusals = open_store(f"{azure.blobs.url}/tunedock"), [storage_error(400, "InvalidInput")]
    azure.blobs.interfere = lambda _: refusals.pop() if refusals else None
    with pytest.raises(UserError, match="InvalidInput"):
        store.put(tmp_path / "model.mar", DIGEST)
    assert azure.blobs.names() == []
    refusals.append(storage_error(503, "ServerBusy"))
    store.put(tmp_path / "model.mar", DIGEST)
    assert store.is_intact(DIGEST) and azure.blobs.names() == [f"tunedock/{DIGEST}.mar"]
    assert "GET" not in [method for method, _, _ in azure.blobs.requests]
    (azure.blobs.folder / azure.blobs.names()[0]).write_bytes(b"other")
    assert not store.is_intact(DIGEST)


def test_a_traffic_change_that_fails_later_is_an_error(azure):
    azure.workspace.operation = {"status": "Failed", "error": {"code": "Conflict", "message": "Try again."}}
    with pytest.raises(UserError, match="Try again"):
        set_traffic(ENDPOINT, {})


def test_prune_leaves_a_registry_alone(azure):
    assert "none is pruned" in refusal("prune", "dev", "--yes")


def test_smoke_signs_in_with_the_key_or_with_entra(azure):
    assert f"serves {DIGEST[:12]}" in tunedock("smoke", "dev")
    azure.deploy(endpoint_auth="entra")
    azure.scoring.key = TOKEN
    assert f"serves {DIGEST[:12]}" in tunedock("smoke", "dev")


def test_smoke_fails_for_another_release_and_for_an_open_endpoint(azure):
    azure.scoring.digest = "b" * 64
    assert "serves bbbbbbbbbbbb, and the stack says" in refusal("smoke", "dev")
    azure.scoring.key = None
    assert "which it has to refuse" in refusal("smoke", "dev")

"""The real SDK against a fake of a registry's build API."""

import io
import json
import re
import shutil
import tarfile

import pytest

from tests.support.azure_mocks import SUBSCRIPTION
from tests.support.loopback import Reply, Service, serving
from tunedock.errors import UserError
from tunedock_infra.clients import image_build
from tunedock_infra.clients.image_build import build_image, image_name

REGISTRY = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/group/providers/Microsoft.ContainerRegistry/registries/acr"


class FakeRegistry(Service):
    def __init__(self):
        super().__init__()
        self.statuses = ["Queued", "Running", "Succeeded"]

    def answer(self, request):
        match request.method, request.path.removeprefix(REGISTRY):
            case "POST", "/listBuildSourceUploadUrl":
                return Reply(body={"uploadUrl": f"{self.origin}/source?sig=signed", "relativePath": "source/1.tar.gz"})
            case "PUT", "/source" if request.headers["x-ms-blob-type"] == "BlockBlob":
                self.source = request.body
                return Reply(201)
            case "POST", "/scheduleRun":
                self.run = json.loads(request.body)
                return Reply(body={"properties": {"runId": "ca1", "status": "Queued"}})
            case "GET", "/runs/ca1":
                return Reply(body={"properties": {"runId": "ca1", "status": self.statuses.pop(0)}})
            case "POST", "/runs/ca1/listLogSasUrl":
                return Reply(body={"logLink": f"{self.origin}/log?sig=signed"})
            case "GET", "/log":
                return Reply(body=b"Step 4/12\nNo matching distribution found for torch\n")
        return Reply(404)


@pytest.fixture
def registry(tmp_path, monkeypatch):
    registry = FakeRegistry()
    monkeypatch.setattr(image_build, "POLL_SECONDS", 0)
    with serving(tmp_path / "azure", monkeypatch, registry):
        yield registry


@pytest.mark.parametrize(("part", "extras"), [("serving", None), ("training", "train,ray")])
def test_a_build_is_awaited_and_gets_all_that_the_dockerfile_copies_and_no_more(registry, part, extras):
    build_image(REGISTRY, "gpu", image_name("gpu", extras), extras)
    assert registry.statuses == [] and registry.run["imageNames"] == [image_name("gpu", extras)]
    assert (registry.run["type"], registry.run["sourceLocation"]) == ("DockerBuildRequest", "source/1.tar.gz")
    with tarfile.open(fileobj=io.BytesIO(registry.source)) as source:
        sent, dockerfile = set(source.getnames()), source.extractfile(registry.run["dockerFilePath"]).read().decode()
    copied = [path for line in re.findall(r"(?m)^COPY ([^-].*) \S+$", dockerfile) for path in line.split()]
    present = [file for path in copied for file in (image_build.SOURCE / path, *(image_build.SOURCE / path).rglob("*"))]
    files = [path for path in present if path.is_file() and "__pycache__" not in path.parts]
    assert sent == {path.relative_to(image_build.SOURCE).as_posix() for path in files} | {f"{part}/Dockerfile"}
    assert all(f"ARG {argument['name']}" in dockerfile for argument in registry.run["arguments"])


@pytest.mark.parametrize("status", ["Failed", "Timeout", "Canceled"])
def test_a_failed_build_is_an_error_with_the_end_of_its_log(registry, status):
    registry.statuses[-1] = status
    with pytest.raises(UserError, match="No matching distribution found for torch"):
        build_image(REGISTRY, "cpu", image_name("cpu"))


def test_a_subscription_without_builds_is_told_what_to_do(registry):
    registry.interfere = lambda request: Reply(400, {"error": {"code": "TasksOperationsNotAllowed", "message": "No."}})
    with pytest.raises(UserError, match=r"TasksOperationsNotAllowed.* azure.image"):
        build_image(REGISTRY, "cpu", image_name("cpu"))


def test_a_signed_url_stays_out_of_errors(registry):
    registry.interfere = lambda request: Reply(403) if request.path == "/source" else None
    with pytest.raises(UserError, match="storage failed") as failure:
        build_image(REGISTRY, "cpu", image_name("cpu"))
    assert "signed" not in str(failure.value)


def test_the_tag_follows_the_serving_code_and_nothing_else(tmp_path, monkeypatch):
    before = image_name("cpu")
    for name in image_build.context_files():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(image_build.SOURCE / name, tmp_path / name)
    monkeypatch.setattr(image_build, "SOURCE", tmp_path)
    (tmp_path / "Pulumi.dev.yaml").write_text("config: {}")
    assert image_name("cpu") == before
    (tmp_path / "serving/tunedock_serving/server.py").write_text("")
    assert image_name("cpu") != before

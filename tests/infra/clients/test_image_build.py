"""The real SDK against a fake of a registry's build API."""

import io
import json
import re
import subprocess
import tarfile

import pytest

from tests.support import azure_schemas
from tests.support.azure_mocks import SUBSCRIPTION
from tests.support.commands import refusal, tunedock
from tests.support.loopback import Reply, Service, serving, write_program
from tests.support.models import ROOT
from tunedock.engines import VLLM_LEAST_DRIVER, VLLM_VERSION
from tunedock.errors import UserError
from tunedock_infra import shipped
from tunedock_infra.clients import image_build, image_context
from tunedock_infra.clients.image_build import build_image
from tunedock_infra.clients.image_context import image_name

REGISTRY = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/group/providers/Microsoft.ContainerRegistry/registries/acr"


class FakeRegistry(Service):
    def __init__(self):
        super().__init__()
        self.statuses = ["Queued", "Running", "Succeeded"]
        self.log, self.bases = b"Step 4/12\nNo matching distribution found for torch\n", []

    def answer(self, request):
        match request.method, request.path.removeprefix(REGISTRY):
            case "POST", "/listBuildSourceUploadUrl":
                return Reply(body={"uploadUrl": f"{self.origin}/source?sig=signed", "relativePath": "source/1.tar.gz"})
            case "PUT", "/source" if request.headers["x-ms-blob-type"] == "BlockBlob":
                self.source = request.body
                return Reply(201)
            case "POST", "/scheduleRun":
                self.run, self.version = json.loads(request.body), request.query["api-version"]
                self.bases += [each["value"] for each in self.run["arguments"] if each["name"] == "BASE"]
                return Reply(body={"properties": {"runId": "ca1", "status": "Queued"}})
            case "GET", "/runs/ca1":
                return Reply(body={"properties": {"runId": "ca1", "status": self.statuses.pop(0)}})
            case "POST", "/runs/ca1/listLogSasUrl":
                return Reply(body={"logLink": f"{self.origin}/log?sig=signed"})
            case "GET", "/log":
                return Reply(body=self.log)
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
    present = [file for path in copied for file in (ROOT / path, *(ROOT / path).rglob("*"))]
    files = [path for path in present if path.is_file() and "__pycache__" not in path.parts]
    assert sent == {path.relative_to(ROOT).as_posix() for path in files} | {f"{part}/Dockerfile"}
    assert all(f"ARG {argument['name']}" in dockerfile for argument in registry.run["arguments"])


def test_the_vllm_image_is_the_gpu_image_and_more_with_longer_to_build(registry):
    build_image(REGISTRY, "vllm", image_name("vllm"))
    arguments = {each["name"]: each["value"] for each in registry.run["arguments"]}
    assert arguments.items() > image_context.build_arguments("gpu", None).items() and arguments["VLLM"]
    assert registry.run["timeout"] > 3600


def test_vllms_environment_is_pinned_to_the_version_that_the_engine_knows():
    pins = (ROOT / "serving/vllm-requirements.txt").read_text().split()
    assert f"vllm=={VLLM_VERSION}" in pins and all(re.fullmatch(r"[\w-]+==[\w.]+", pin) for pin in pins)
    assert {f"!{name}" for name in shipped.FOR_SERVING[1:]} <= set((ROOT / ".dockerignore").read_text().split())


@pytest.mark.parametrize(
    ("driver", "is_old"), [("535.274.02", True), (f"{VLLM_LEAST_DRIVER}.65.06", False), ("", False)]
)
def test_vllm_gets_the_compatibility_libraries_only_on_an_old_driver(tmp_path, driver, is_old):
    (tmp_path / "bin").mkdir()
    write_program(tmp_path / "bin/vllm", 'echo "$1 $LD_LIBRARY_PATH"')
    if driver:
        (tmp_path / "version").write_text(driver)
    script = (ROOT / "serving/start-vllm.sh").read_text()
    script = re.sub("/opt/vllm|/sys/module/nvidia", str(tmp_path), script)
    output = subprocess.check_output(["sh", "-c", script, "vllm", "serve"], text=True)
    assert output.startswith("serve ") and ("cuda-compat" in output) == is_old


@pytest.mark.parametrize("status", ["Failed", "Timeout", "Canceled"])
def test_a_failed_build_is_an_error_with_the_end_of_its_log(registry, status):
    registry.statuses[-1] = status
    with pytest.raises(UserError, match="No matching distribution found for torch"):
        build_image(REGISTRY, "cpu", image_name("cpu"))
    assert len(registry.bases) == 1


def test_a_base_image_that_cannot_be_pulled_is_tried_elsewhere_and_again(registry):
    registry.log = b"Step 2/12 : FROM ${BASE}\ntoomanyrequests: Rate exceeded\n"
    registry.statuses = ["Failed", "Failed", "Succeeded"]
    build_image(REGISTRY, "cpu", image_name("cpu"))
    assert [base.partition("/")[0] for base in registry.bases] == ["public.ecr.aws", "docker.io", "public.ecr.aws"]
    assert all(re.search(r"/library/python:3\.\d+\.\d+-slim", base) for base in registry.bases)
    registry.statuses = ["Failed"] * 4
    with pytest.raises(UserError, match="toomanyrequests"):
        build_image(REGISTRY, "cpu", image_name("cpu"))


@pytest.mark.skipif(not azure_schemas.FOLDER, reason="AZURE_SCHEMAS is not set")
def test_the_request_meets_azures_specification(registry):
    build_image(REGISTRY, "cpu", image_name("cpu"))
    # The schemas describe only what can be PUT, and a task run holds the same request.
    kind, body = "Microsoft.ContainerRegistry/registries/taskRuns", {"properties": {"runRequest": registry.run}}
    assert azure_schemas.problems(kind, registry.version, "build", body) == []


@pytest.mark.parametrize("part", ["serving", "training"])
def test_an_image_keeps_torch_from_needing_a_compiler(part):
    assert re.search(r"(?m)^ENV .*TORCH_DISABLE_NATIVE_JIT=1", (ROOT / part / "Dockerfile").read_text())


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
    tunedock("context", tmp_path)
    assert "already holds files" in refusal("context", tmp_path)
    monkeypatch.setattr(shipped, "ROOT", tmp_path)
    monkeypatch.setattr(image_context, "_folder_of", lambda package: next(tmp_path.rglob(package)))
    (tmp_path / "Pulumi.dev.yaml").write_text("config: {}")
    assert image_name("cpu") == before
    (tmp_path / "serving/tunedock_serving/server.py").write_text("")
    assert image_name("cpu") != before

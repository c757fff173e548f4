"""Uploads, versions and traffic, with the real engine and SDKs against fakes. The tests go in order."""

import json

import pulumi
import pytest
from pulumi import dynamic

from tests.support.azure_mocks import WORKSPACE
from tests.support.commands import archive_of, release_with
from tests.support.engine import Project
from tests.support.fake_storage import FakeContainer
from tests.support.fake_workspace import ENDPOINT, DeploymentProvider, FakeWorkspace
from tests.support.loopback import serving
from tests.support.mocks import write_release
from tests.support.models import ROOT
from tunedock.release import Release
from tunedock_infra.azure.model_registry import ModelRegistry
from tunedock_infra.resources import Asset, Traffic
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.workload.model import Model

pytestmark = pytest.mark.cluster


class Deployment(dynamic.Resource):
    pass


class Stack(Project):
    def __init__(self, folder, blobs, workspace):
        self.blobs, self.workspace, self.release = blobs, workspace, folder / write_release(folder)
        super().__init__(folder, program=self._program)

    def _program(self):
        self.id, self.store = pulumi.Output.from_input(WORKSPACE), f"{self.blobs.url}/tunedock"
        model = Model("sentiment", ModelConfig(release=self.release), Release.read(self.release))
        version, _ = ModelRegistry(self, [model], None).mountable(model)
        Asset("cpu", WORKSPACE, "environments", "cpu", {"route": {"port": 8080}}, {"digest": "image"}, None)
        name = self.deployment
        deployment = Deployment(DeploymentProvider(), name, {"name": name, "model": version.version_id})
        Traffic("sentiment", ENDPOINT, {name: 100}, "", pulumi.ResourceOptions(depends_on=[deployment]))

    def use(self, name):
        self.deployment = name
        release_with(self.release, name.encode(), self.release.parent)

    def served(self):
        """Each deployment's share, and the version and content of its model."""
        found = {}
        for name, deployment in self.workspace.under(f"{ENDPOINT}/deployments").items():
            version = self.workspace.items[deployment["properties"]["model"]]
            archive = self.blobs.folder / version["properties"]["modelUri"].partition("/paths/")[2]
            found[name] = (self.workspace.traffic.get(name), version["name"], archive.read_text())
        return found


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endpoint")
    fakes = FakeContainer(folder / "blobs"), FakeWorkspace()
    with pytest.MonkeyPatch.context() as monkeypatch, serving(folder / "azure", monkeypatch, *fakes):
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        yield Stack(folder, *fakes)


def test_the_first_up_serves_and_a_second_changes_nothing(stack):
    stack.use("blue")
    stack.up()
    assert stack.served() == {"blue": (100, "1", "blue")} and stack.up() == {}
    endpoint = stack.workspace.items[ENDPOINT]
    assert endpoint["tags"] == {"team": "ml"} and endpoint["properties"]["authMode"] == "AADToken"
    assert endpoint["properties"]["publicNetworkAccess"] == "Disabled"


def test_a_change_of_model_is_one_up_in_which_the_traffic_moves_once(stack):
    moves = []

    def record(request):
        if (request.method, request.path) == ("PUT", ENDPOINT):
            moves.append(json.loads(request.body)["properties"]["traffic"])

    stack.workspace.interfere = record
    stack.use("green")
    stack.up()
    assert stack.served() == {"green": (100, "2", "green")} and moves == [{"blue": 0, "green": 100}]


def test_a_rollback_needs_no_archive_and_adds_no_version(stack):
    stack.use("blue")
    archive_of(stack.release).unlink()
    stack.up()
    assert stack.served() == {"blue": (100, "1", "blue")} and stack.output("model_versions") == {
        "sentiment": "azureml:sentiment:1"
    }


def test_refresh_notices_traffic_that_was_moved_by_hand(stack):
    stack.workspace.items[ENDPOINT]["properties"]["traffic"] = {"blue": 0}
    stack.refresh()
    assert stack.up() == {"update": 1} and stack.workspace.traffic == {"blue": 100}


def test_destroy_is_one_command_and_the_registry_keeps_its_history(stack):
    stack.stack.destroy()
    assert stack.served() == {} and list(stack.workspace.under(f"{WORKSPACE}/models/sentiment/versions")) == ["1", "2"]

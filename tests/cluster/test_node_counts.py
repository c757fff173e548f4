"""The guard against stale node counts, with the real engine and a fake of Azure."""

import pulumi
import pytest
from pulumi import dynamic
from pulumi.automation import CommandError

from tests.support.engine import Project
from tests.support.fake_management import CLUSTER, FakeManagement, PoolProvider
from tests.support.loopback import serving
from tests.support.models import ROOT
from tunedock_infra.targets.aks.live_state import update_guard

pytestmark = pytest.mark.cluster


class Pool(dynamic.Resource):
    pass


def test_an_update_never_undoes_the_autoscalers_work_or_goes_to_a_stopped_cluster(tmp_path, monkeypatch):
    inputs, azure = {"count": 0, "maxCount": 2}, FakeManagement()
    live = {"agentPoolProfiles": [{"name": "gpu", "count": 2}], "powerState": {"code": "Stopped"}}
    azure.items[CLUSTER] = {"properties": live}

    def program():
        options = pulumi.ResourceOptions(ignore_changes=["count"], hooks=update_guard())
        pulumi.export("sent", Pool(PoolProvider(), "gpu", dict(inputs), options).count)

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with serving(tmp_path / "azure", monkeypatch, azure):
        stack = Project(tmp_path, program=program)
        stack.up()
        inputs["maxCount"] = 3
        with pytest.raises(CommandError, match="az aks start --resource-group group --name aks"):
            stack.up()
        live["powerState"]["code"] = "Running"
        with pytest.raises(CommandError, match=r"autoscaled to 2 nodes.* back to 0.* --refresh"):
            stack.up()
        stack.refresh()
        assert stack.up() == {"update": 1} and stack.output("sent") == 2

"""`tunedock doctor`, with scripts in place of the tools that it asks."""

import json

import pytest
import yaml

from tests.support.azure_mocks import filled_in, on_endpoints
from tests.support.commands import refusal
from tests.support.loopback import write_program
from tests.support.mocks import write_release
from tunedock.cli import main

AMPLE = {"cores": (0, 100), "standardDDSv5Family": (0, 100), "standardNCASv3_T4Family": (0, 100)}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "Pulumi.yaml").touch()
    write_release(tmp_path)
    for name in ("dev", "prod"):
        config = {f"tunedock:{key}": value for key, value in filled_in(name).items()}
        config["tunedock:api_keys"] = {"secure": "v1:encrypted"}
        (tmp_path / f"Pulumi.{name}.yaml").write_text(yaml.safe_dump({"config": config}))
    for tool in ("pulumi", "kubectl", "kubelogin"):
        write_program(tmp_path / tool, "echo {}")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path / "releases")
    return tmp_path


@pytest.fixture
def doctor(project, capsys):
    def run(stack, quotas=None, az=None):
        """Returns the exit status, and the lines that are not `ok`."""
        usage = [
            {"name": {"value": name}, "currentValue": str(used), "limit": str(limit)}
            for name, (used, limit) in (AMPLE | (quotas or {})).items()
        ]
        write_program(project / "az", az or f"echo '{json.dumps(usage)}'")
        status = main(["doctor", stack])
        return status, "\n".join(line for line in capsys.readouterr().out.splitlines() if not line.startswith("ok"))

    return run


def test_a_sound_stack_passes(doctor):
    assert doctor("prod") == (0, "")


def test_the_quota_has_to_hold_the_spare_node_too(doctor):
    status, said = doctor("prod", {"standardNCASv3_T4Family": (0, 20)})
    assert status == 1 and "NCASv3_T4 Family in eastus is 20 cores" in said and "need 24" in said


def test_spot_nodes_count_against_their_own_quota(doctor):
    assert doctor("dev", {"standardNCASv3_T4Family": (0, 0), "lowPriorityCores": (0, 4)}) == (0, "")
    assert doctor("dev", {"lowPriorityCores": (0, 3)})[0] == 1


def test_cores_in_use_are_only_a_warning_because_they_may_be_the_stacks_own(doctor):
    status, said = doctor("prod", {"standardNCASv3_T4Family": (8, 24)})
    assert status == 0 and said.startswith("warning")


def test_every_problem_is_reported_in_one_run(doctor, project):
    (project / "kubelogin").unlink()
    status, said = doctor("prod", az="echo 'The token has expired.' >&2; exit 1")
    assert status == 1 and "kubelogin is not on PATH. Install it" in said and "expired. Run `az login`" in said


def test_endpoints_need_no_cluster_tools_and_quota_for_two_deployments(doctor, project):
    config = on_endpoints({"release": "releases/sentiment.json", "replicas": 3})
    (project / "Pulumi.ml.yaml").write_text(yaml.safe_dump({"config": config}))
    (project / "kubectl").unlink()
    status, said = doctor("ml")
    assert status == 0 and "needs 32 cores of standardDASv4Family" in said


def test_an_unknown_stack_lists_the_known(project):
    assert "The stacks here are: dev, prod" in refusal("doctor", "production")

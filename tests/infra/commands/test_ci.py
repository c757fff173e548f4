"""`tunedock ci` in a new project: Azure's SDK against a fake on loopback, and stand-ins for the three tools."""

import copy
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.support import fake_management
from tests.support.azure_mocks import ADMIN, SUBSCRIPTION
from tests.support.commands import refusal, tunedock
from tests.support.fake_tools import PREFIX, FakeTools
from tests.support.loopback import TOKEN, serving
from tunedock.cli import main
from tunedock_infra.azure.roles import Role
from tunedock_infra.clients import management, tools
from tunedock_infra.commands.ci import foundation, stack_file
from tunedock_infra.commands.stack import read_stack_file


@pytest.fixture
def fakes(tmp_path, monkeypatch):
    tunedock("new", tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    fakes = FakeTools()
    fakes.azure = fake_management.FakeManagement()
    token = SimpleNamespace(token=TOKEN, expires_on=2**40)
    monkeypatch.setattr(management, "credential", lambda: SimpleNamespace(get_token=lambda *_, **__: token))
    monkeypatch.setattr(tools, "subprocess", fakes)
    monkeypatch.setattr(tools, "shutil", SimpleNamespace(which=str))
    for module in (foundation, stack_file):
        monkeypatch.setattr(module, "RETRY_SECONDS", 0)
    with serving(tmp_path / "azure", monkeypatch, fakes.azure):
        yield fakes


def settings(stack):
    return read_stack_file(Path(f"Pulumi.{stack}.yaml"))["azure"]


def principal(fakes, variable):
    return fakes.variables[variable].replace("client-of", "principal-of")


def subjects(fakes, variable):
    identity = fakes.variables[variable].removeprefix("client-of-")
    credentials = fakes.azure.of_type("federatedIdentityCredentials").items()
    return [each["properties"]["subject"] for path, each in credentials if f"/{identity}/" in path]


def roles(fakes, variable):
    """Each role's name or permissions, with the kind of group that it is on."""
    names = {role.value: role.name for role in Role}
    for each in fakes.azure.of_type("roleDefinitions").values():
        names[each["name"]] = str(each["properties"]["permissions"])
    return {
        (names[each["properties"]["roleDefinitionId"][-36:]], re.sub(r"tunedock-|-[0-9a-f]{8}", "", path.split("/")[4]))
        for path, each in fakes.azure.of_type("roleAssignments").items()
        if each["properties"]["principalId"] == principal(fakes, variable)
    }


def test_each_job_of_the_workflows_can_sign_in_as_its_own_identity_and_as_no_other(fakes):
    tunedock("ci")
    workflows = {path.stem: path.read_text() for path in Path(".github/workflows").iterdir()}
    assert set(re.findall(r"vars\.(\w+)", "".join(workflows.values()))) == set(fakes.variables)
    for job in yaml.safe_load(workflows["deploy"])["jobs"].values():
        (variable,) = re.findall(r"vars\.(\w+)", job["with"]["client-id"])
        context = f"environment:{job['with']['environment']}" if "environment" in job["with"] else "ref:refs/heads/main"
        assert subjects(fakes, variable) == [f"{PREFIX}:{context}"]
        assert ("PREVIEW" in variable) == (job["with"]["command"] == "preview")
    assert subjects(fakes, "PROD_CLIENT_ID") == [f"{PREFIX}:environment:prod"]
    assert set(re.findall(r"vars\.(\w+CLIENT_ID)", workflows["preview"])) == {"DEV_PREVIEW_CLIENT_ID"}
    assert subjects(fakes, "DEV_PREVIEW_CLIENT_ID") == [f"{PREFIX}:pull_request"]
    assert fakes.environment["reviewers"] and fakes.branches == [{"name": "main", "type": "branch"}]
    assert not fakes.unregistered


def test_a_preview_only_reads_and_dev_has_nothing_of_prods(fakes):
    tunedock("ci")
    decrypt = str([{"dataActions": ["Microsoft.KeyVault/vaults/keys/decrypt/action"]}])
    for stack in ("dev", "prod"):
        deployer, previewer, state = f"{stack.upper()}_CLIENT_ID", f"{stack.upper()}_PREVIEW_CLIENT_ID", f"{stack}-ci"
        assert roles(fakes, deployer) == {("OWNER", stack), ("BLOB_WRITER", state), ("CRYPTO_USER", state)}
        assert roles(fakes, previewer) == {
            ("READER", stack),
            ("CLUSTER_USER", stack),
            ("BLOB_READER", state),
            (decrypt, state),
        }
        assert settings(stack)["admins"] == [ADMIN, principal(fakes, deployer)]
    assert settings("prod")["store_readers"] == [principal(fakes, "PROD_PREVIEW_CLIENT_ID")]
    readers = ["DEV_PREVIEW_CLIENT_ID", "PROD_CLIENT_ID", "PROD_PREVIEW_CLIENT_ID"]
    assert settings("dev")["store_readers"] == [principal(fakes, each) for each in readers]


def everything(fakes):
    files = [settings("dev"), settings("prod")]
    return copy.deepcopy([fakes.azure.items, fakes.variables, fakes.environment, fakes.branches, files])


def test_a_second_run_writes_nothing_and_keeps_the_teams_own_reviewers(fakes):
    tunedock("ci")
    fakes.environment["protection_rules"][0]["reviewers"] = [{"type": "Team"}]
    before = everything(fakes)
    fakes.azure.requests.clear()
    tunedock("ci")
    assert everything(fakes) == before and {method for method, _, _ in fakes.azure.requests} == {"GET"}


def test_it_stops_at_the_first_error_with_no_workflow_turned_on_and_can_go_on_from_there(fakes, capsys):
    denied = fake_management.refusal(403, "AuthorizationFailed")
    fakes.azure.interfere = lambda request: denied if "/vaults/tunedockprod" in request.path else None
    assert main(["ci"]) == 1 and "You need the Owner role" in capsys.readouterr().err
    assert "/vaults/tunedockprod" in fakes.azure.requests[-1][1] and fakes.variables == {}
    fakes.azure.interfere = lambda request: None
    tunedock("ci")
    assert len(fakes.variables) == 7 and len(fakes.azure.of_type("userAssignedIdentities")) == 4


def test_it_waits_for_new_identities_and_roles_to_take_effect(fakes):
    early, fakes.state_refusals = [fake_management.refusal(400, "PrincipalNotFound")] * 2, 2

    def refuse_twice(request):
        return early.pop() if early and request.method == "PUT" and "/roleAssignments/" in request.path else None

    fakes.azure.interfere = refuse_twice
    tunedock("ci")
    assert (early, fakes.state_refusals, len(fakes.stacks)) == ([], 0, 2)


@pytest.mark.parametrize("change", [{"plan_has_reviewers": False}, {"ignores_reviewers": True}])
def test_prod_is_never_left_unguarded(fakes, change):
    vars(fakes).update(change)
    assert "prod would deploy with no approval" in refusal("ci")
    assert (fakes.azure.items, fakes.variables) == ({}, {})
    tunedock("ci", "--dev-only")
    assert "DEV_CLIENT_ID" in fakes.variables and "prod" not in str([fakes.variables, *fakes.azure.items]).lower()


def test_a_set_up_made_by_hand_is_kept_and_its_pull_requests_stop_being_owners(fakes):
    tunedock("ci", "--dev-only")
    renamed = re.sub(r"(tunedock-?dev-?)[0-9a-f]{8}", r"\1old", yaml.safe_dump([fakes.azure.items, fakes.variables]))
    fakes.azure.items, fakes.variables = yaml.safe_load(renamed)
    fakes.stacks = {fakes.variables["DEV_BACKEND_URL"]: [{"name": "dev"}]}
    file = Path("Pulumi.dev.yaml")
    file.write_text(re.sub(r"(tunedock-?dev-?)[0-9a-f]{8}", r"\1old", file.read_text()))
    for each in fakes.azure.of_type("federatedIdentityCredentials").values():
        each["properties"]["subject"] = "repo:team/models:pull_request"

    tunedock("ci", "--dev-only")
    assert [each["name"] for each in fakes.azure.of_type("storageAccounts").values()] == ["tunedockdevold"]
    assert subjects(fakes, "DEV_CLIENT_ID") == [f"{PREFIX}:ref:refs/heads/main"]
    assert (settings("dev")["subscription"], settings("dev")["resource_group"]) == (SUBSCRIPTION, "tunedock-dev-old")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda fakes: fakes.claim.update(use_default=False), "default subject"),
        (lambda fakes: fakes.repository.update(default_branch="master"), "uses master"),
        (lambda fakes: fakes.repository.update(permissions={"admin": False}), "not an administrator"),
        (lambda fakes: fakes.variables.update(DEV_BACKEND_URL="s3://state"), "no state account"),
        (lambda fakes: fakes.stacks.update({None: [{"name": "team/dev", "resourceCount": 9}]}), "already has a state"),
        (lambda _: (file := Path("Pulumi.prod.yaml")).write_text(f"encryptionsalt: v1\n{file.read_text()}"), "a state"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_changed(fakes, spoil, message):
    spoil(fakes)
    before = everything(fakes)
    assert message in refusal("ci") and everything(fakes) == before


def test_pulumis_backend_signs_in_through_az_alone(fakes):
    exported = dict(re.findall(r'echo "(\w+)=(.*)"', Path(".github/actions/stack/action.yml").read_text()))
    assert exported["AZURE_TOKEN_CREDENTIALS"] == "AzureCLICredential" and "AZURE_CLIENT_ID" not in exported
    assert exported["AAD_SERVICE_PRINCIPAL_CLIENT_ID"] == "$ARM_CLIENT_ID"

"""The Azure stacks as each release registered them under mocks, beside what today's code makes of the same settings."""

import base64
import json
import re
from pathlib import Path

import dill
import pytest

from tests.support.mocks import deploy, write_release

RECORDS = sorted(Path(__file__).parent.glob("released/*/*.json"))


@pytest.fixture(scope="module", params=RECORDS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def stacks(request, tmp_path_factory):
    """The inputs of each resource by URN, then and now."""
    record, folder = json.loads(request.param.read_text()), tmp_path_factory.mktemp("upgrade")
    write_release(folder)
    write_release(folder, "candidate", "c")
    deployed = deploy(folder, record["config"], stack_name=request.param.stem)
    return record["resources"], {each.urn: each.inputs for each in deployed.resources}


def test_every_resource_keeps_its_urn(stacks):
    then, now = stacks
    # A managed deployment is named after its image, and so rolls over with the serving code as pods do. A pool is
    # named after its pod limit, which 0.1.0 did not set. The stores' keys are no longer kept in Secrets.
    goes = r":OnlineDeployment::|:AgentPool::|:Secret::\w+-store$"
    assert [urn for urn in then if urn not in now and not re.search(goes, urn)] == []
    for kind in (":OnlineDeployment::", ":AgentPool::"):
        assert sum(kind in urn for urn in then) == sum(kind in urn for urn in now)


def test_no_input_of_an_azure_resource_changes_but_those_that_are_ignored(stacks):
    then, now = stacks
    ignored = {"principalType", "agentPoolProfiles"}
    kept = [urn for urn in then if urn in now and "$azure-native:" in urn]
    changed = {(urn, key) for urn in kept for key in then[urn] | now[urn] if then[urn].get(key) != now[urn].get(key)}
    assert kept and {each for each in changed if each[1] not in ignored} == set()


def test_every_stored_provider_opens_as_the_one_that_manages_its_resource_today(stacks):
    then, now = stacks
    stored = {urn: inputs["__provider"] for urn, inputs in then.items() if "__provider" in inputs}
    assert stored
    for urn, provider in stored.items():
        # The bytes differ with Python's default pickle protocol, which no provider's `diff` looks at.
        old, new = (dill.loads(base64.b64decode(each)) for each in (provider, now[urn]["__provider"]))
        assert type(old) is type(new) and not vars(old)

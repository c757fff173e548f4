"""The Azure stacks as each release registered them under mocks, beside what today's code makes of the same settings."""

import base64
import json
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
    then, now = ({urn for urn in side if ":OnlineDeployment::" not in urn} for side in stacks)
    # A managed deployment is named after its image, and so rolls over with the serving code as pods do.
    assert then == now


def test_every_stored_provider_opens_as_the_one_that_manages_its_resource_today(stacks):
    then, now = stacks
    stored = {urn: inputs["__provider"] for urn, inputs in then.items() if "__provider" in inputs}
    assert stored
    for urn, provider in stored.items():
        assert callable(dill.loads(base64.b64decode(provider)).delete) and now[urn]["__provider"] == provider

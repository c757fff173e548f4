"""A stack that release 0.1.0 made, brought up by today's code with the real engine."""

import os
import ssl
import subprocess

import httpx
import pytest

from tests.support.commands import digest_of
from tests.support.engine import Project
from tests.support.installing import install
from tests.support.kubernetes import load_balancers_at, objects
from tests.support.models import ROOT

pytestmark = pytest.mark.cluster
RELEASED = "c62e4fd"
RELEASE = ROOT / "tests/formats/2/sentiment.json"
KINDS = "deployments,services,secrets,persistentvolumeclaims,networkpolicies,poddisruptionbudgets"


@pytest.fixture
def released(tmp_path_factory):
    source = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no Git history")
    subprocess.run(["tar", "--extract"], input=archive.stdout, cwd=source, check=True)
    return install(source, tmp_path_factory.mktemp("venv"))


def identities(stack):
    """Of everything but pods: each object's uid, and the keys and certificates that callers hold."""
    found = objects(KINDS, "--namespace=tunedock-old") + objects("persistentvolumes")
    return {each["metadata"]["uid"] for each in found}, stack.output("api_key"), stack.output("ca_certificate")


def test_nothing_is_replaced_and_callers_keep_their_key_and_certificate(tmp_path, released):
    stack = Project(tmp_path, "old")
    stack.configure(
        target="kubernetes",
        kubernetes={"context": "test", "image": os.environ["TUNEDOCK_TEST_IMAGE"], "store": "store"},
        models={"sentiment": {"release": str(RELEASE), "cpu": 0.1, "exposure": "public"}},
    )
    try:
        with load_balancers_at("10.89.0.2"):
            stack.up_from(released)
        before = identities(stack)
        stack.refresh()
        assert set(stack.up()) <= {"create", "update"} and identities(stack) == before

        trust, headers = ssl.create_default_context(cadata=before[2]), {"Authorization": f"Bearer {before[1]}"}
        with httpx.Client(verify=trust, headers=headers, trust_env=False) as client:
            answer = client.post(stack.output("urls")["sentiment"], json={"text": "good"})
        assert answer.headers["Tunedock-Digest"] == digest_of(RELEASE)
    finally:
        stack.stack.destroy()

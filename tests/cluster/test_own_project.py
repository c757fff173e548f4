"""A team's own project, made outside the checkout by a tunedock from a wheel or a Git URL, up to a served answer."""

import os
import subprocess

import httpx
import pytest

from tests.support.azure_mocks import ADMIN, READER, SUBSCRIPTION
from tests.support.commands import digest_of, tunedock, wait_until
from tests.support.engine import Project
from tests.support.installing import build_wheel, copy_source, install
from tests.support.kubernetes import service_address
from tests.support.models import ROOT
from tunedock_infra import shipped
from tunedock_infra.clients.image_context import image_name
from tunedock_infra.commands.ci.stack_file import StackFile
from tunedock_infra.commands.stack import Stack

pytestmark = pytest.mark.cluster
URL = "https://git.invalid/team/tunedock"


def output(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, text=True).strip()


def from_a_wheel(folder, _monkeypatch):
    """Returns the environment, the pin that is expected, and whether CI could install that."""
    venv = install(wheel := build_wheel(folder), folder / "venv")
    wheel.unlink()
    return venv, wheel.as_uri(), False


def from_git(folder, monkeypatch):
    source, author = copy_source(folder / "source"), ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "--quiet"], ["add", "."], [*author, "commit", "--quiet", "--message=All"]):
        output("git", *command, cwd=source)
    # Git fetches the URL from that folder.
    for name, value in {"COUNT": "1", "KEY_0": f"url.{source.as_uri()}.insteadOf", "VALUE_0": URL}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    return install(f"git+{URL}", folder / "venv"), f"git+{URL}@{output('git', 'rev-parse', 'HEAD', cwd=source)}", True


def run_recipe(venv, project, base_model):
    """Until it has a release."""
    settings = [f"--set=base_model={base_model}", "--set=training.steps=8"]
    release = project / "releases/sentiment.json"
    with subprocess.Popen([venv / "bin/tunedock", "run", "recipes/sentiment.yaml", *settings], cwd=project) as process:
        try:
            wait_until(lambda: release.exists() or process.poll() is not None, 240)
        finally:
            process.terminate()
    return release


@pytest.mark.parametrize("origin", [from_a_wheel, from_git])
def test_new_run_and_up_give_an_answer(tmp_path, monkeypatch, base_model, origin):
    venv, pin, suits_ci = origin(tmp_path, monkeypatch)
    said, project = output(venv / "bin/tunedock", "new", "models", cwd=tmp_path), tmp_path / "models"
    assert (project / "requirements.txt").read_text().startswith(f"tunedock[train,infra] @ {pin}")
    assert ("change tunedock's line" not in said) == suits_ci
    assert all((project / name).read_bytes() == (ROOT / name).read_bytes() for name in shipped.FOR_PROJECTS)
    output("git", "init", "--quiet", cwd=project)
    output("actionlint", cwd=project)

    # The cluster's image was built from an installed wheel's context. The same tag means the same context.
    script = "from tunedock_infra.clients import image_context as c; print(c.__file__, c.image_name('cpu'))"
    module, tag = output(venv / "bin/python", "-c", script, cwd=project).split()
    assert module.startswith(str(venv)) and tag == image_name("cpu")

    release, stack = run_recipe(venv, project, base_model), Project(project, "own")
    stack.configure(
        target="kubernetes",
        kubernetes={"context": "test", "image": os.environ["TUNEDOCK_TEST_IMAGE"], "store": "store"},
        models={"sentiment": {"release": "releases/sentiment.json", "cpu": 0.1}},
    )
    try:
        stack.up_from(venv)
        url = f"http://{service_address('tunedock-own', 'sentiment')}/predictions/sentiment"
        headers = {"Authorization": f"Bearer {stack.output('api_key')}"}
        answer = httpx.post(url, json={"text": "The movie was so good"}, headers=headers, trust_env=False)
        assert answer.json()["result"]["label"] and answer.headers["Tunedock-Digest"] == digest_of(release)
    finally:
        stack.stack.destroy()


def test_ci_makes_a_stack_and_edits_its_file_with_the_real_pulumi(tmp_path, monkeypatch):
    tunedock("new", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "for tests")
    file = StackFile("dev")
    for _ in range(2):
        file.open_state(tmp_path.as_uri(), "passphrase")
        file.fill_in(subscription=SUBSCRIPTION, allowed_from="anywhere", location="westeurope")
        file.add("admins", ADMIN, READER)
    azure = Stack("dev").settings().config.azure
    assert (azure.subscription, azure.admins, azure.location) == (SUBSCRIPTION, [ADMIN, READER], "eastus")
    assert "# The cheapest size" in file.path.read_text()

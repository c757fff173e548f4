"""One stack from `up` to `destroy`, with the real engine and real pods. Each test starts where the last one ended."""

import json
import os
import shutil
import ssl
import subprocess
import time
from datetime import datetime

import httpx
import pytest
from pulumi.automation import CommandError

from tests.support.commands import (
    archive_of,
    digest_of,
    predictions,
    refusal,
    release_with,
    tunedock,
    wait_until,
    with_other_weights,
)
from tests.support.engine import Project
from tests.support.kubernetes import kubectl, load_balancers_at, objects, ready_pods, service_address, steady_load
from tests.support.models import REVIEWS

pytestmark = pytest.mark.cluster
NAMESPACE = "tunedock-test"


class Stack(Project):
    def __init__(self, folder):
        super().__init__(folder)
        self.store = folder / "store"
        self.releases = folder / "releases"
        self.releases.mkdir()
        target = {"context": "test", "image": os.environ["TUNEDOCK_TEST_IMAGE"], "store": "store"}
        self.configure(target="kubernetes", kubernetes=target)

    def use(self, release, with_archive=True, **settings):
        shutil.copy(release, self.releases / "sentiment.json")
        for archive in self.releases.glob("*.mar"):
            archive.unlink()
        if with_archive:
            shutil.copy(archive_of(release), self.releases)
        self.configure(models={"sentiment": {"release": "releases/sentiment.json", "cpu": 0.1, **settings}})

    def url(self, address=None):
        return f"http://{address or service_address(NAMESPACE, 'sentiment')}/predictions/sentiment"

    def ask(self, body, address=None, key=None):
        headers = {"Authorization": f"Bearer {key or self.output('api_key')}"}
        return httpx.post(self.url(address), json=body, headers=headers, trust_env=False)

    def load(self):
        return steady_load(self.url(), self.output("api_key"))

    def digests_of_pods(self):
        addresses = ready_pods(NAMESPACE, "sentiment").values()
        return [self.ask({"text": "good"}, f"{address}:8080").headers["Tunedock-Digest"] for address in addresses]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    return Stack(tmp_path_factory.mktemp("stack"))


def test_a_stack_needs_no_models(stack):
    assert stack.up()["create"] and stack.output("urls") == {}


def test_preview_reports_an_archive_that_is_nowhere(stack, release):
    stack.use(release, with_archive=False)
    with pytest.raises(CommandError, match=f"no intact archive {digest_of(release)[:12]}"):
        stack.preview()


def test_up_answers_through_the_service_as_the_run_does(stack, release, run):
    stack.use(release)
    stack.up()
    rows = predictions(run, REVIEWS)
    served = stack.ask([row["text"] for row in rows]).json()
    assert served == pytest.approx([row["score_positive"] for row in rows], abs=1e-4)
    assert stack.ask({"text": "good"}, key="wrong").status_code == 401


def test_the_key_is_nowhere_in_clear(stack):
    plain_outputs = json.dumps({name: each.value for name, each in stack.stack.outputs().items() if not each.secret})
    workloads = json.dumps(objects("deployments,pods", "--namespace", NAMESPACE))
    assert stack.output("api_key") not in stack.state_text() + plain_outputs + workloads


def test_the_command_in_the_outputs_works_as_it_is(stack):
    command = ["bash", "-c", stack.output("commands")["sentiment"]]
    answer = subprocess.check_output(command, cwd=stack.folder, env=stack.shell_environment(), timeout=60)
    assert json.loads(answer) == stack.ask({"text": "The movie was so good"}).json()


def test_smoke_passes_through_a_forwarded_port(stack, release, monkeypatch):
    stack.enter(monkeypatch)
    assert f"sentiment: serves {digest_of(release)[:12]}, needs its key" in tunedock("smoke", "test")


def test_a_second_up_changes_nothing(stack):
    assert stack.up() == {}


def test_a_preview_with_no_change_reads_no_archive(stack, release):
    copies = [*stack.releases.glob("*.mar"), *stack.store.iterdir()]
    for path in copies:
        path.write_bytes(b"Whoever read this would find it corrupt.")
    assert stack.preview() == {}
    for path in copies:
        shutil.copyfile(archive_of(release), path)


def test_another_kubeconfig_for_the_same_cluster_replaces_nothing(stack):
    copy = shutil.copy(os.environ["KUBECONFIG"], stack.folder / "kubeconfig")
    target = json.loads(stack.stack.get_config("kubernetes").value)
    stack.configure(kubernetes=target | {"kubeconfig": str(copy)})
    assert set(stack.preview()) <= {"update"}
    stack.configure(kubernetes=target)


def test_a_deleted_pod_and_a_new_replica_come_back_with_the_model(stack, release):
    (deleted,) = ready_pods(NAMESPACE, "sentiment")
    kubectl("delete", "pod", deleted, "--namespace", NAMESPACE, "--wait=false")
    stack.use(release, replicas=2)
    stack.up()
    assert deleted not in ready_pods(NAMESPACE, "sentiment")
    assert stack.digests_of_pods() == [digest_of(release)] * 2


def test_a_new_version_rolls_out_under_load_with_no_failed_request(stack, release, second_release):
    stack.use(second_release, replicas=2)
    with stack.load() as outcomes:
        stack.up()
        wait_until(lambda: len(objects("pods", "--namespace", NAMESPACE)) == 2)
    assert set(outcomes) == {digest_of(release), digest_of(second_release)}, outcomes
    assert stack.digests_of_pods() == [digest_of(second_release)] * 2


def test_an_archive_that_was_damaged_after_packaging_is_not_uploaded(stack, release, tmp_path):
    damaged = release_with(release, archive_of(release).read_bytes() + b" ", tmp_path)
    archive_of(damaged).write_bytes(b"damaged")
    stack.use(damaged, replicas=2)
    with pytest.raises(CommandError, match="is corrupt: its SHA-256") as failure:
        stack.up()
    assert "Traceback" not in str(failure.value)
    assert len(list(stack.store.iterdir())) == 2


@pytest.mark.parametrize("cause", ["is corrupt", "fails its probes"])
def test_a_bad_archive_fails_up_at_once_with_the_cause_while_the_old_one_serves(
    stack, release, second_release, tmp_path, cause
):
    if cause == "is corrupt":
        bad = release_with(release, archive_of(release).read_bytes()[:50_000], tmp_path)
    else:
        bad = with_other_weights(release, second_release, tmp_path)
    stack.use(bad, replicas=2)
    with stack.load() as outcomes, pytest.raises(CommandError, match=cause) as failure:
        stack.up()
    assert seconds_since_first_crash() < 60 and "Traceback" not in str(failure.value)
    assert set(outcomes) == {digest_of(second_release)}, outcomes


def seconds_since_first_crash():
    containers = [
        each for pod in objects("pods", "--namespace", NAMESPACE) for each in pod["status"]["containerStatuses"]
    ]
    ends = [
        each[key]["terminated"] for each in containers for key in ("state", "lastState") if "terminated" in each[key]
    ]
    return time.time() - min(datetime.fromisoformat(each["finishedAt"]).timestamp() for each in ends)


def test_an_image_that_cannot_be_pulled_fails_up_and_is_left_for_the_next(stack, second_release):
    target = json.loads(stack.stack.get_config("kubernetes").value)
    stack.use(second_release, replicas=2)
    stack.configure(kubernetes=target | {"image": "localhost/absent:1"})
    try:
        with pytest.raises(CommandError, match=r"failed.* Failed to pull image"):
            stack.up()
        assert stack.preview() == {"update": 1}
    finally:
        stack.configure(kubernetes=target)


def test_an_earlier_release_file_is_enough_to_go_back(stack, release):
    stack.use(release, with_archive=False)
    stack.up()
    assert stack.digests_of_pods() == [digest_of(release)]


def test_refresh_notices_a_changed_archive_and_up_restores_it(stack, release):
    stored = stack.store / f"{digest_of(release)}.mar"
    stored.write_bytes(b"changed")
    stack.use(release)
    stack.refresh()
    assert stack.up() == {"update": 1}
    assert stored.read_bytes() == archive_of(release).read_bytes()


def test_a_public_model_answers_over_tls_and_a_canary_takes_its_share(stack, release, second_release, monkeypatch):
    stack.use(release, exposure="public", canary={"release": str(second_release), "percent": 25})
    with load_balancers_at("10.89.0.1"):
        stack.up()
    stack.enter(monkeypatch)
    wait_until(lambda: len(objects("pods", "--namespace", NAMESPACE)) == 2)
    url, headers = stack.output("urls")["sentiment"], {"Authorization": f"Bearer {stack.output('api_key')}"}
    trust = ssl.create_default_context(cadata=stack.output("ca_certificate"))
    with httpx.Client(verify=trust, headers=headers, trust_env=False) as client:
        digests = [client.post(url, json={"text": "good"}).headers["Tunedock-Digest"] for _ in range(400)]
    assert url == "https://10.89.0.1/predictions/sentiment"
    assert set(digests) == {digest_of(release), digest_of(second_release)}
    assert 50 < digests.count(digest_of(second_release)) < 150
    assert "PRIVATE KEY" not in stack.state_text()
    monkeypatch.setenv("no_proxy", "10.89.0.1")
    assert "needs its key" in tunedock("smoke", "test")


def test_smoke_fails_for_a_model_that_is_down(stack, monkeypatch):
    stack.enter(monkeypatch)
    monkeypatch.setenv("no_proxy", "10.89.0.1")
    kubectl("scale", "deployment/sentiment", "--replicas=0", "--namespace", NAMESPACE)
    wait_until(lambda: len(objects("pods", "--namespace", NAMESPACE)) == 1)
    assert "sentiment does not answer" in refusal("smoke", "test")


def test_a_parked_model_has_no_pods_and_a_new_one_can_start_parked(stack, release, monkeypatch):
    stack.configure(models={name: {"release": str(release), "replicas": 0} for name in ("sentiment", "other")})
    stack.up()
    wait_until(lambda: objects("pods", "--namespace", NAMESPACE) == [])
    stack.refresh()
    assert stack.up() == {}
    stack.enter(monkeypatch)
    assert tunedock("smoke", "test").count("parked") == 2


def test_destroy_leaves_only_the_archives(stack):
    archives = sorted(stack.store.iterdir())
    stack.stack.destroy()
    assert NAMESPACE not in kubectl("get", "namespaces") and objects("persistentvolumes") == []
    assert sorted(stack.store.iterdir()) == archives

"""Starting, failing and stopping, with real TorchServe."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.commands import archive_of, refusal, release_with, wait_until, with_other_weights, write_recipe
from tests.support.servers import is_running, started


def never_ready(server):
    """Asks for readiness until the server exits, and returns its log."""

    def exited():
        assert server.status("/readyz") != 200
        return server.process.poll() is not None

    wait_until(exited)
    assert server.process.returncode == 1 and "Traceback" not in server.log()
    return server.log()


def test_an_empty_store_is_never_ready(tmp_path):
    with started("serve", tmp_path / "absent.mar") as server:
        assert "There is no archive" in never_ready(server)


def test_a_truncated_archive_is_never_ready(release, tmp_path):
    with started("serve", release_with(release, archive_of(release).read_bytes()[:50_000], tmp_path)) as server:
        assert "is corrupt" in never_ready(server)


def test_an_archive_that_fails_its_probes_is_never_ready(release, second_release, tmp_path):
    with started("serve", with_other_weights(release, second_release, tmp_path)) as server:
        assert "fails its probes" in never_ready(server)


def test_readiness_tells_the_truth_from_loading_to_a_crash(release):
    with started("serve", release, "--workers=1") as server:
        wait_until(lambda: server.status("/healthz") == 200)
        assert (server.status("/readyz"), server.predict("good").status_code) == (503, 503)
        assert server.wait_ready().predict("good").status_code == 200

        (java,) = psutil.Process(server.process.pid).children()
        (worker,) = java.children()
        worker.kill()
        wait_until(lambda: server.status("/readyz") == 503, seconds=5)
        assert server.wait_ready().predict("good").status_code == 200

        family = [java, *java.children()]
        java.kill()
        assert server.process.wait(10) == 1 and "TorchServe ended" in server.log()
        wait_until(lambda: not any(map(is_running, family)), seconds=5)


def test_sigterm_answers_what_was_accepted_and_leaves_nothing(release, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("tmp")
    # The long delay keeps the requests waiting inside TorchServe while the signal arrives.
    with started("serve", release, "--batch-delay-ms=3000", environment={"TMPDIR": str(scratch)}) as server:
        family = psutil.Process(server.wait_ready().process.pid).children(recursive=True)
        with ThreadPoolExecutor(4) as pool:
            responses = pool.map(server.predict, ["good"] * 4)
            wait_until(lambda: "tunedock_requests_in_flight 4.0" in server.client.get("/metrics").text)
            server.process.terminate()
            assert [response.status_code for response in responses] == [200] * 4
        assert server.process.wait(20) == 0
    wait_until(lambda: not any(map(is_running, family)), seconds=5)
    assert not list(scratch.glob("tunedock-*"))


def test_a_worker_that_hangs_is_replaced_and_killing_the_gateway_leaves_nothing(release, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("tmp")
    with started("serve", release, "--workers=1", environment={"TMPDIR": str(scratch)}) as server:
        (java,) = psutil.Process(server.wait_ready().process.pid).children()
        java.children()[0].suspend()
        wait_until(lambda: server.status("/readyz") == 503, seconds=30)
        assert server.wait_ready().predict("good").status_code == 200

        family = [java, *java.children()]
        server.process.kill()
    wait_until(lambda: not any(map(is_running, family)), seconds=10)
    assert not list(scratch.glob("tunedock-*"))


def test_killing_the_gateway_while_the_model_loads_leaves_nothing(release):
    with started("serve", release, "--workers=1") as server:
        gateway = psutil.Process(server.process.pid)
        family = wait_until(lambda: (found := gateway.children(recursive=True))[1:] and found)
        server.process.kill()
    wait_until(lambda: not any(map(is_running, family)), seconds=60)


def test_a_draining_server_is_not_ready_but_still_answers(release):
    with started("serve", release, "--drain-seconds=3") as server:
        server.wait_ready().process.terminate()
        wait_until(lambda: server.status("/readyz") == 503, seconds=2)
        response = server.predict("good")
        assert (response.status_code, response.headers["Connection"]) == (200, "close")


def test_run_goes_from_a_recipe_to_an_answer(base_model, tmp_path):
    with started("run", write_recipe(tmp_path, base_model, steps=2), cwd=tmp_path) as server:
        assert server.wait_ready().predict("good").json()["result"]["label"] in ("negative", "positive")
    assert (tmp_path / "releases" / "sentiment.json").exists()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "example.org"])
def test_no_address_but_loopback_is_served_without_a_key(release, host, monkeypatch):
    monkeypatch.setenv("TUNEDOCK_API_KEYS", " , ")
    assert "needs a key" in refusal("serve", release, "--host", host)


def test_an_empty_keys_file_does_not_open_the_server(release, tmp_path):
    (tmp_path / "keys").write_text("\n")
    assert "holds no key" in refusal("serve", release, "--keys-file", tmp_path / "keys")


def test_run_asks_for_java_before_it_trains(base_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    (line,) = refusal("run", write_recipe(tmp_path, base_model)).splitlines()
    assert "Java 25" in line
    assert not (tmp_path / "runs").exists()


def test_a_port_in_use_is_named(release):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another" in refusal("serve", release, "--port", taken.getsockname()[1])

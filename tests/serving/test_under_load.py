"""Too many callers, slow ones and vanishing ones, against real TorchServe. A stopped worker stands for a slow model."""

import asyncio
import contextlib
import re
import socket
import ssl
import subprocess

import aiohttp
import httpx
import psutil
import pytest

from tests.support.commands import digest_of, refusal, wait_until
from tests.support.servers import free_port, started

QUEUE = 20


@pytest.fixture(scope="module")
def server(release):
    with started("serve", release, "--workers=1", f"--max-queue={QUEUE}", "--client-seconds=2") as server:
        server.client.headers["Connection"] = "close"
        yield server.wait_ready()


def worker_of(server):
    (java,) = psutil.Process(server.process.pid).children()
    return java.children()[0]


@contextlib.contextmanager
def stopped(process):
    process.suspend()
    try:
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


def send_and_hold(server, body=b'{"text": "good"}', length=None):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    head = f"POST /predictions/sentiment HTTP/1.1\r\nHost: here\r\nContent-Length: {length or len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_ten_times_the_capacity_is_refused_at_once_in_flat_memory_and_recovers(server):
    async def flood():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True)) as session:

            async def ask():
                async with session.post(f"{server.url}/predictions/sentiment", json={"text": "good"}) as response:
                    return response.status, response.headers.get("Retry-After")

            with stopped(worker_of(server)):
                answers = asyncio.as_completed([ask() for _ in range(10 * QUEUE)], timeout=60)
                refused = [await next(answers) for _ in range(9 * QUEUE - 1)]
            return refused, [await answer for answer in answers]

    sizes = []
    for _ in range(6):
        assert asyncio.run(flood()) == ([(429, "1")] * (9 * QUEUE - 1), [(200, None)] * (QUEUE + 1))
        sizes.append(psutil.Process(server.process.pid).memory_info().rss)
    assert sizes[-1] - sizes[1] < 8 * 2**20
    assert server.predict("good").status_code == 200


def test_abandoned_requests_stop_costing(server):
    before = server.metric("batch_size_sum")
    with stopped(worker_of(server)):
        connections = [send_and_hold(server) for _ in range(10)]
        wait_until(lambda: server.metric("queue_depth") == 9)
        for connection in connections:
            connection.close()
        wait_until(lambda: server.metric("queue_depth") == 0)
    assert server.predict("good").status_code == 200
    assert server.metric("batch_size_sum") == before + 2


def test_slow_clients_take_no_place_in_the_queue_and_are_let_go(server):
    bodies = [send_and_hold(server, b'{"text"', length=100) for _ in range(2 * QUEUE)]
    headers = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    headers.sendall(b"POST /predictions/sentiment HTTP/1.1\r\nHo")
    assert server.predict("good").status_code == 200
    with headers:
        assert headers.recv(100) == b""
    for connection in bodies:
        with connection:
            assert b" 408 " in connection.recv(100)


def test_metrics_name_the_digest_and_the_precision(server, release):
    server.predict("good")
    (info,) = re.findall(r"^tunedock_model_info.*", server.client.get("/metrics").text, re.MULTILINE)
    assert digest_of(release) in info and 'precision="float32"' in info
    assert server.metric("request_seconds_count") >= 1 and server.metric('requests_total{code="200"}') >= 1


def test_a_canary_over_tls_gets_its_share_and_callers_never_see_it_fail(server, release, second_release, tmp_path):
    files = tmp_path / "certificate", tmp_path / "key"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    assert "PEM" in refusal("serve", release, "--port=0", "--tls-certificate", files[1], "--tls-key", files[0])
    port = free_port()
    options = f"--tls-port={port}", f"--tls-certificate={files[0]}", f"--tls-key={files[1]}", "--workers=1"
    trust = ssl.create_default_context(cafile=files[0])
    with (
        started("serve", second_release, *options, f"--canary-url={server.url}", "--canary-percent=50") as stable,
        httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, trust_env=False, timeout=60) as client,
    ):
        stable.wait_ready()

        def answering():
            responses = [client.post("/score", json=["good"]).raise_for_status() for _ in range(40)]
            return {response.headers["Tunedock-Digest"] for response in responses}

        assert answering() == {digest_of(release), digest_of(second_release)}

        # The canary's worker dies under a caller of its own, and then it is loading.
        worker = worker_of(server)
        with stopped(worker), send_and_hold(server) as connection:
            wait_until(lambda: server.metric("requests_in_flight") == 1)
            worker.kill()
            assert re.match(rb"HTTP/1.1 (503|200)", connection.recv(100))
        assert digest_of(second_release) in answering()
    assert server.wait_ready().predict("good").status_code == 200

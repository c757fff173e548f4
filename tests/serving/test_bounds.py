"""Large bodies and answers, against a real server with vectors of a real size."""

import asyncio
import contextlib
import gzip
import json
import socket
import zlib
from collections import Counter

import aiohttp
import psutil
import pytest

from tests.support.commands import package, wait_until
from tests.support.models import save_tiny_model
from tests.support.servers import started
from tunedock.memory import MIB

KEY = "key-for-tests"
SIGNED = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("wide") / "sentiment", hidden_size=384, num_hidden_layers=1)
    release = package(folder, folder.parent, "--task=embedding")
    options = "--workers=1", "--client-seconds=5", "--max-wait-seconds=120"
    with started("serve", release, *options, key=KEY, environment={"TUNEDOCK_API_KEYS": KEY}) as server:
        server.client.headers["Connection"] = "close"
        yield server.wait_ready()


def flood(server, path, body, count):
    """The statuses, and the most MiB that all of the server's processes gained meanwhile."""
    gateway = psutil.Process(server.process.pid)
    family = [gateway, *gateway.children(recursive=True)]

    async def ask(session):
        async with session.post(server.url + path, data=memoryview(body), headers=SIGNED) as response:
            async for _ in response.content.iter_any():
                pass
            return response.status

    async def crowd():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            sizes, statuses = [], asyncio.gather(*(ask(session) for _ in range(count)))
            while not statuses.done():
                sizes.append(sum(process.memory_info().rss for process in family))
                await asyncio.sleep(0.01)
            return Counter(statuses.result()), (max(sizes) - sizes[0]) / MIB

    return asyncio.run(crowd())


def test_many_large_answers_add_little_memory(server):
    statuses, added = flood(server, "/v1/embeddings", json.dumps({"input": ["good"] * 1000}).encode(), 48)
    assert statuses == {200: 48} and added < 250


def test_many_large_bodies_add_little_memory(server):
    statuses, added = flood(server, "/score", json.dumps({"text": "good", "own": "x" * 4_000_000}).encode(), 300)
    assert statuses.keys() <= {200, 429} and statuses[200] > 100 and added < 250


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_body_is_read_up_to_the_limit(server, encoding, compress):
    def post(content):
        return server.client.post("/score", content=content, headers={"Content-Encoding": encoding})

    assert post(compress(b'{"text": "good"}')).json() == server.predict("good").json()
    assert post(compress(b" " * 5 * MIB)).status_code == 413
    assert post(compress(b'{"text": "good"}')[:-5]).status_code == 400


def test_a_body_is_not_inflated_for_a_caller_without_a_key(server):
    gateway, bomb = psutil.Process(server.process.pid), gzip.compress(bytes(64 * MIB)) * 48
    before = sum(gateway.cpu_times()[:2])
    response = server.client.post("/score", content=bomb, headers={"Content-Encoding": "gzip", "Authorization": ""})
    assert (response.status_code, server.predict("good").status_code) == (401, 200)
    assert sum(gateway.cpu_times()[:2]) - before < 0.5


def test_a_caller_who_never_reads_the_answer_is_cut_off(server):
    body = json.dumps(["good"] * 1000)
    head = f"POST /score HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {len(body)}\r\n\r\n"
    with contextlib.closing(socket.socket()) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall((head + body).encode())
        wait_until(lambda: server.metric("requests_in_flight") == 1)
        wait_until(lambda: server.metric("requests_in_flight") == 0, seconds=30)

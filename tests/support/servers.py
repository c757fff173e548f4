"""`tunedock serve` as a process of its own."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile

import httpx
import openai
import psutil

from tests.support.commands import TUNEDOCK, wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Server:
    def __init__(self, process, port, log, key):
        self.process, self.port, self._log = process, port, log
        self._key = key
        self.url = f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def log(self):
        return os.pread(self._log.fileno(), 2**24, 0).decode()

    def status(self, path):
        """The status of a GET with no key, as a kubelet sends it; None while nothing listens."""
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(self.url + path, trust_env=False).status_code

    def wait_ready(self, seconds=90):
        wait_until(lambda: self.process.poll() is not None or self.status("/readyz") == 200, seconds)
        assert self.process.poll() is None, self.log()
        return self

    def metric(self, name):
        return float(re.search(rf"(?m)^tunedock_{re.escape(name)} (\S+)", self.client.get("/metrics").text)[1])

    def openai(self, key=None):
        plain = httpx.Client(trust_env=False)
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key or self._key or "-", max_retries=0, http_client=plain
        )

    def predict(self, text, name="sentiment"):
        return self.client.post(f"/predictions/{name}", json={"text": text})


@contextlib.contextmanager
def started(*arguments, key=None, environment=None, cwd=None):
    """Runs a tunedock command on a free port. `key` is what the client sends."""
    port = free_port()
    variables = {name: value for name, value in os.environ.items() if name != "TUNEDOCK_API_KEYS"}
    command = [TUNEDOCK, *map(str, arguments), f"--port={port}"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=variables | (environment or {}), cwd=cwd) as process,
    ):
        server = Server(process, port, log, key)
        try:
            yield server
        finally:
            server.client.close()
            process.terminate()

"""Starting tunedock and each peer, as contexts that give a URL once the server answers."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import httpx

from tunedock_serving.torchserve import EPOCH, find_java, model_settings

HERE = Path(__file__).parent
TOOLS = Path.home() / ".cache" / "tunedock" / "benchmarks"
QUIET = {
    "DO_NOT_TRACK": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "INFINITY_ANONYMOUS_USAGE_STATS": "0",
    "HF_HUB_OFFLINE": "1",
}
_INFINITY = [
    *("infinity-emb[torch,server,optimum]==0.0.78", "optimum[onnxruntime]==1.24.0", "transformers<4.49"),
    *("click<8.2", "numpy<2", "pyarrow<19", "datasets<4"),
]


class Running(NamedTuple):
    url: str
    pid: int
    start_seconds: float


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def _running(command: list, port: int, ready: str, body: object = None, **options) -> Iterator[Running]:
    """`ready` is a path that answers 200 once the server does, to a POST of `body` if there is one."""
    url, started = f"http://127.0.0.1:{port}", time.perf_counter()
    environment = os.environ | QUIET | options.pop("env", {})
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=environment, start_new_session=True, **options
        ) as process,
        httpx.Client(trust_env=False, timeout=120) as client,
    ):
        try:
            while True:
                if process.poll() is not None or time.perf_counter() - started > 600:
                    raise RuntimeError(
                        f"{command[0]} did not start:\n{os.pread(log.fileno(), 2**20, 0).decode()[-3000:]}"
                    )
                with contextlib.suppress(httpx.TransportError):
                    if client.request("POST" if body else "GET", url + ready, json=body).status_code == 200:
                        break
                time.sleep(0.1)
            yield Running(url, process.pid, time.perf_counter() - started)
        finally:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(3)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def tunedock(release: Path, *options: str):
    port = free_port()
    command = [sys.executable, "-m", "tunedock", "serve", release, "--name=model", f"--port={port}", *options]
    return _running(command, port, "/readyz", env={"TUNEDOCK_API_KEYS": ""})


@contextlib.contextmanager
def stock_torchserve(folder: Path, task: str, batch_size: int, delay_ms: int) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as scratch:
        model, port = Path(scratch, "store", "model"), free_port()
        (model / "MAR-INF").mkdir(parents=True)
        (model / "handler.py").symlink_to(HERE / "stock_handler.py")
        (model / "settings.yaml").write_text(
            json.dumps(model_settings(1, batch_size, delay_ms) | {"folder": str(folder), "task": task})
        )
        described = {"modelName": "model", "modelVersion": "1", "handler": "handler.py", "configFile": "settings.yaml"}
        manifest = {"runtime": "python", "archiverVersion": "0.12.0", "createdOn": EPOCH, "model": described}
        (model / "MAR-INF" / "MANIFEST.json").write_text(json.dumps(manifest))
        Path(scratch, "config.properties").write_text(
            f"inference_address=http://127.0.0.1:{port}\nmanagement_address=http://127.0.0.1:{free_port()}\n"
            f"grpc_inference_port={free_port()}\ngrpc_management_port={free_port()}\nload_models=model\n"
            "enable_metrics_api=false\ndisable_system_metrics=true\n"
        )
        command = [sys.executable, "-m", "ts.model_server", "--start", "--foreground", "--ncs", "--disable-token-auth"]
        command += ["--ts-config", "config.properties", "--model-store", model.parent]
        environment = {"TMPDIR": scratch, "TEMP": scratch, "JAVA_HOME": str(Path(find_java()).parents[1])}
        body = {"text": "Hello", "max_tokens": 1}
        with _running(command, port, "/predictions/model", body, cwd=scratch, env=environment) as running:
            yield running


def infinity_python() -> Path:
    """Infinity needs an older Python and older libraries than tunedock does, so it has an environment of its own."""
    folder, uv = TOOLS / "infinity", Path(sys.executable).with_name("uv")
    if not (folder / "bin" / "infinity_emb").exists():
        subprocess.run([uv, "venv", "--clear", "--python", "3.11", folder], check=True)
        subprocess.run([uv, "pip", "install", "--python", folder / "bin" / "python", *_INFINITY], check=True)
    return folder / "bin" / "python"


def infinity(folder: Path, *options: str):
    port = free_port()
    command = [infinity_python().with_name("infinity_emb"), "v2", "--model-id", folder, "--served-model-name", "model"]
    command += ["--host", "127.0.0.1", "--port", port, "--device", "cpu", "--no-model-warmup", "--log-level", "error"]
    return _running([*command, *options], port, "/health")


def llama_cpp(model: Path, places: int):
    program, port = TOOLS / "llama" / "bin" / "llama-server", free_port()
    if not program.exists():
        installer = HERE.parents[1] / "scripts" / "conda_install.py"
        subprocess.run([sys.executable, installer, TOOLS / "llama", "llama.cpp * cpu*"], check=True)
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", port, "--parallel", places]
    return _running([*command, "--ctx-size", 2048 * places, "--threads", os.cpu_count()], port, "/health")

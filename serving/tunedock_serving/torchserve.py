"""One TorchServe process: it starts and restarts the workers of one declared model, and remembers nothing."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import sys
from collections.abc import AsyncIterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

import ts

from tunedock.errors import UserError
from tunedock.runtime import FAILURE_FILE_VARIABLE, KEYS_VARIABLE
from tunedock_serving.machine import WorkerPlan

MODEL = "model"
"""The name that TorchServe knows the model by, and its folder in the store."""
EPOCH = "01/01/1980 00:00:00"
"""The creation time in every TorchServe manifest that is written, which keeps archives reproducible."""
RESPONSE_TIMEOUT_SECONDS = 300
_STARTUP_TIMEOUT_SECONDS = 1800
# Huge pages for the weights, and no handing back of the memory that the next batch will need again.
_MALLOC = {"hugetlb": 1, "arena_max": 1, "mmap_threshold": 2**25, "trim_threshold": 2**26}
_ALLOCATOR = ":".join(f"glibc.malloc.{key}={value}" for key, value in _MALLOC.items())


@dataclass(frozen=True)
class TorchServe:
    process: asyncio.subprocess.Process
    scratch: Path

    def failure(self) -> str | None:
        """Why this server will never answer again, if that is so."""
        with contextlib.suppress(FileNotFoundError):
            return (self.scratch / "failure").read_text(encoding="utf-8")
        if self.process.returncode is not None:
            return f"TorchServe ended with status {self.process.returncode}; its log is above."
        return None


def model_folder(scratch: Path) -> Path:
    return scratch / "store" / MODEL


@contextlib.asynccontextmanager
async def running(
    scratch: Path, plan: WorkerPlan, handler_settings: Mapping[str, object], reserved: Set[int | None]
) -> AsyncIterator[TorchServe]:
    """Runs TorchServe on the model in `model_folder(scratch)`, and ends it and its workers afterwards."""
    _register(model_folder(scratch), plan.workers, handler_settings)
    inference, management, metrics, grpc_inference, grpc_management, worker = _free_ports(6, reserved)
    settings = {
        "inference_address": f"http://127.0.0.1:{inference}",
        "management_address": f"http://127.0.0.1:{management}",
        "metrics_address": f"http://127.0.0.1:{metrics}",
        "grpc_inference_address": "127.0.0.1",
        "grpc_inference_port": grpc_inference,
        "grpc_management_address": "127.0.0.1",
        "grpc_management_port": grpc_management,
        "initial_worker_port": worker,
        # Its ports are never used. Its tokens, which are on by default, keep other users of this machine out.
        "enable_metrics_api": "false",
        "metrics_mode": "prometheus",
        "disable_system_metrics": "true",
        "number_of_netty_threads": 1,
        "allowed_urls": "none",
        "model_store": "store",
        "load_models": MODEL,
    }
    (scratch / "config.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    home = Path(ts.__file__).parent
    process = await asyncio.create_subprocess_exec(
        find_java(),
        *("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xmx128m"),
        # Its Netty loads a native library and uses sun.misc.Unsafe, and Java would warn of both at every start.
        *("--enable-native-access=ALL-UNNAMED", "-Dsun.misc.unsafe.memory.access=allow"),
        f"-Dmodel_server_home={home.parent}",
        f"-Djava.io.tmpdir={scratch}",
        f"-Dlog4j.configurationFile={Path(__file__).with_name('log4j2.xml').as_uri()}",
        *("-cp", str(home / "frontend" / "*"), "org.pytorch.serve.ModelServer"),
        *("--python", sys.executable, "-f", "config.properties", "-ncs"),
        cwd=scratch,
        env=_environment(scratch, plan.threads),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        # Ctrl-C must reach only the gateway, which drains first.
        start_new_session=True,
    )
    try:
        yield TorchServe(process, scratch)
    finally:
        # It keeps nothing worth saving. Its workers are in its process group.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def find_java() -> str:
    """The Java that set-up put in this environment for want of another, or else the machine's."""
    homes = [Path(sys.prefix, "java"), os.environ.get("JAVA_HOME")]
    folders = [*(f"{home}/bin" for home in homes if home), os.environ.get("PATH", os.defpath)]
    java = shutil.which("java", path=os.pathsep.join(folders))
    if java is None:
        raise UserError(
            "TorchServe needs Java 25 or later. Install it, as with `apt install openjdk-25-jre-headless` or from "
            "https://adoptium.net; in a checkout, `make install` does that without root."
        )
    return java


def model_settings(workers: int, batch_size: int, batch_delay_ms: int) -> dict[str, int]:
    return {
        "minWorkers": workers,
        "maxWorkers": workers,
        "batchSize": batch_size,
        "maxBatchDelay": batch_delay_ms,
        "responseTimeout": RESPONSE_TIMEOUT_SECONDS,
        "startupTimeout": _STARTUP_TIMEOUT_SECONDS,
    }


def _register(folder: Path, workers: int, handler_settings: Mapping[str, object]) -> None:
    """Declares the model with the installed handler: the archive's copy of the code is never run here."""
    (folder / "settings.yaml").write_text(json.dumps({**model_settings(workers, 1, 1), **handler_settings}))
    model = {
        "modelName": MODEL,
        "modelVersion": "1",
        "handler": "tunedock_serving.worker_process",
        "configFile": "settings.yaml",
    }
    description = {"runtime": "python", "archiverVersion": ts.__version__, "createdOn": EPOCH, "model": model}
    (folder / "MAR-INF").mkdir()
    (folder / "MAR-INF" / "MANIFEST.json").write_text(json.dumps(description))


def _environment(scratch: Path, threads: int) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key != KEYS_VARIABLE and not key.startswith("TS_")}
    return (
        {"GLIBC_TUNABLES": _ALLOCATOR}
        | inherited
        | {
            FAILURE_FILE_VARIABLE: str(scratch / "failure"),
            "OMP_NUM_THREADS": str(threads),
            "MKL_NUM_THREADS": str(threads),
            # Room for every shape of the fast path. `tunedock run` would pass on training's smaller kernel caches.
            "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "1024",
            "LRU_CACHE_CAPACITY": "1024",
            "TOKENIZERS_PARALLELISM": "false",
            "HF_HUB_OFFLINE": "1",
        }
    )


def _free_ports(count: int, reserved: Set[int | None]) -> list[int]:
    """The `reserved` ones are the gateway's, which it has not opened yet."""
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count + len(reserved))]
        return [port for each in listeners if (port := each.getsockname()[1]) not in reserved][:count]

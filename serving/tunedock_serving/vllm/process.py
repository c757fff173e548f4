"""One `vllm serve` process: its arguments, its environment, and why it ended."""

import asyncio
import contextlib
import os
import re
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tunedock.engines import VLLM_GPU_SHARE, VLLM_LORA_RANKS, splits_heads
from tunedock.manifest import Precision
from tunedock.runtime import KEYS_VARIABLE
from tunedock.server_options import ServerOptions

BASE, ADAPTER = "base", "adapter"
"""The names by which vLLM knows them."""

# Its input closes when `serve` ends in any way, and the whole process group then goes, with its files.
_TETHERED = 'exec 3<&0; (read -r _ <&3; rm -rf "$0"; kill -KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
_EXCEPTION = re.compile(r"(?:^|[\])] )((?:[\w.]+\.)?\w*(?:Error|Exception): .+|.*\berror: .+)")
_INVALID_SETTING = re.compile(r".*  Value error, (.*) \[type=.*")
_LOGGED_ERROR = re.compile(r"\bERROR [\d: -]+\[.*?\] (.*\w.*)")


@dataclass(frozen=True)
class Launch:
    weights: Path
    tokenizer: Path
    """Also the folder of the adapter, if it has a rank."""
    adapter_rank: int | None
    precision: Precision
    window: int
    on_gpu: bool
    heads: tuple[int, int]
    """Of queries, and of keys and values."""

    def arguments(self, options: ServerOptions, socket: Path) -> list[str]:
        # Where the heads cannot be divided, the layers are.
        split = "tensor" if splits_heads(options.gpus, *self.heads) else "pipeline"
        settings: dict[str, object] = {
            "uds": socket,
            "served-model-name": BASE,
            "tokenizer": self.tokenizer,
            "dtype": self.precision,
            "max-model-len": self.window,
            "max-num-seqs": options.batch_size,
            f"{split}-parallel-size": options.gpus,
            "distributed-executor-backend": "mp" if options.gpus > 1 else "uni",
            # Or it would take sampling defaults from the model's files.
            "generation-config": "vllm",
            "structured-outputs-config.backend": "guidance",
            "uvicorn-log-level": "warning",
        }
        if self.on_gpu:
            settings["gpu-memory-utilization"] = round(VLLM_GPU_SHARE * options.gpu_share, 4)
        if self.adapter_rank:
            settings["max-lora-rank"] = next(rank for rank in VLLM_LORA_RANKS if rank >= self.adapter_rank)
            settings["lora-modules"] = f"{ADAPTER}={self.tokenizer}"
        flags = ["--enable-lora"] * bool(self.adapter_rank) + ["--enforce-eager"] * (not self.on_gpu)
        return ["serve", str(self.weights), *(f"--{key}={value}" for key, value in settings.items()), *flags]


class Child:
    """Its log goes to ours, and the first error in it is kept, since those that follow are only its consequences."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process, self._exception, self._logged = process, "", ""
        self.reading = asyncio.create_task(self._read())

    def forget_errors(self) -> None:
        self._exception = self._logged = ""

    async def _read(self) -> None:
        assert self._process.stdout
        async for raw in self._process.stdout:
            print(line := raw.decode(errors="replace").rstrip(), file=sys.stderr)
            # Pydantic puts the reason on the line after its own name.
            line = _INVALID_SETTING.sub(r"ValueError: \1", line)
            if "WARNING" not in line and "ValidationError" not in line:
                self._exception = self._exception or ((found := _EXCEPTION.search(line)) and found[1]) or ""
                self._logged = self._logged or ((found := _LOGGED_ERROR.search(line)) and found[1]) or ""

    async def ended(self) -> int:
        """Its own children may keep the log open, so this does not wait for that."""
        while self._process.returncode is None:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        await asyncio.wait([self.reading], timeout=1)
        return self._process.returncode

    @property
    def cause(self) -> str:
        """When its engine dies, vLLM exits with status 0, so the log says more than the status."""
        status = self._process.returncode
        if status is not None and status < 0:
            return f"it was killed by {signal.Signals(-status).name}, as when memory runs out"
        if "EngineDeadError" in self._exception:
            return "its engine's process died with no error of its own, as when it is killed for want of memory"
        return (self._exception or self._logged or "its log above has no error").rstrip(".")[:1000]


@contextlib.asynccontextmanager
async def started(command: Sequence[str], scratch: Path, environment: dict[str, str]) -> AsyncIterator[Child]:
    tether, held = os.pipe()
    process = await asyncio.create_subprocess_exec(
        *("sh", "-c", _TETHERED, str(scratch), *command),
        cwd=scratch,
        env=environment,
        stdin=tether,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        limit=2**24,
        # Ctrl-C must reach only the gateway, which drains first.
        start_new_session=True,
    )
    child = Child(process)
    try:
        yield child
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        os.close(tether)
        os.close(held)
        await child.ended()
        child.reading.cancel()


def environment(vllm: str, scratch: Path, threads: int | None) -> dict[str, str]:
    withheld = (KEYS_VARIABLE, "PYTHONPATH", "PYTHONHOME", "VLLM_API_KEY", "HF_TOKEN")
    inherited = {key: value for key, value in os.environ.items() if key not in withheld}
    caches = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "TRITON_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE", "CUDA_CACHE_PATH")
    defaults = dict.fromkeys(caches, str(scratch / "cache")) | {
        "VLLM_LOGGING_LEVEL": "WARNING",
        # Its default of ten minutes is too short for a large model. Whatever started `serve` has its own limit.
        "VLLM_ENGINE_READY_TIMEOUT_S": "86400",
        # That one would be compiled at the first request, with nvcc.
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
    }
    fixed = {
        "PATH": os.pathsep.join([str(Path(vllm).parent), os.environ.get("PATH", os.defpath)]),
        "TMPDIR": str(scratch),
        "PYTHONUNBUFFERED": "1",
        "NO_COLOR": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        # Its processes find each other over loopback, and would otherwise look for an outside address.
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    return defaults | inherited | fixed | ({"OMP_NUM_THREADS": str(threads)} if threads else {})

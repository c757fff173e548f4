"""Starting vLLM on an archive, proving it by the probes, and watching it."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

import aiohttp
from transformers import GenerationConfig

from tunedock.server_options import ServerOptions
from tunedock_serving.archive import MODEL_FOLDER, Unpacked, weights_folder
from tunedock_serving.engine.kv_cache import head_counts
from tunedock_serving.gateway.admission import Admission
from tunedock_serving.gateway.generating import GenerationRoutes
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.predictors import choose_precisions
from tunedock_serving.predictors.intake import Intake
from tunedock_serving.predictors.loading import load_config, load_tokenizer
from tunedock_serving.predictors.model import default_device
from tunedock_serving.predictors.storage import checkpoint_size, precision_name
from tunedock_serving.protocol import RequestError
from tunedock_serving.torchserve import RESPONSE_TIMEOUT_SECONDS
from tunedock_serving.vllm import probes, process
from tunedock_serving.vllm.choice import adapter_rank, find_vllm
from tunedock_serving.vllm.engine import VllmEngine

_CHECK_SECONDS = 0.5
# Under the five seconds after which vLLM closes an idle connection.
_IDLE_SECONDS = 3


class Vllm:
    def __init__(self, archive: Unpacked, name: str, options: ServerOptions, metrics: Metrics, scratch: Path) -> None:
        self._manifest, self._options, self._scratch = archive.manifest, options, scratch
        self._launch = launch = _plan(archive, options)
        self.facts = {"device": "cuda" if launch.on_gpu else "cpu", "precision": launch.precision, "engine": "vllm"}
        self.has_started = self.can_answer = False
        self._socket = scratch / "vllm"
        connector = aiohttp.UnixConnector(str(self._socket), limit=0, keepalive_timeout=_IDLE_SECONDS)
        self.session = aiohttp.ClientSession(
            "http://vllm", connector=connector, timeout=aiohttp.ClientTimeout(), read_bufsize=2**20
        )
        logits = load_config(launch.weights).get_text_config().vocab_size
        intake = Intake(load_tokenizer(launch.tokenizer), self._manifest, _generation_config(launch.weights), logits)
        _ = intake.grammars.vocabulary
        self._engine = VllmEngine(
            self.session, intake, self._manifest, options.max_wait_seconds, metrics.batch_size.observe
        )
        self.routes = GenerationRoutes(Admission(self._engine, options, metrics), name, self._manifest)
        self.life = asyncio.create_task(self._live())

    def failure(self) -> str | None:
        return self.life.result() if self.life.done() else None

    def __str__(self) -> str:
        return f"vLLM, processes: {self._options.gpus}"

    async def _live(self) -> str:
        """Returns why it ended."""
        launch, vllm = self._launch, str(Path(str(find_vllm())).absolute())  # noqa: ASYNC240
        if launch.adapter_rank and self._manifest.generation and self._manifest.generation.four_bit:
            launch = replace(launch, weights=self._scratch / "dequantized")
            command = [
                sys.executable,
                "-m",
                f"{__package__}.dequantize",
                str(self._launch.weights),
                str(launch.weights),
                launch.precision,
            ]
            async with process.started(command, self._scratch, dict(os.environ)) as child:
                if await child.ended():
                    return f"its four-bit base model could not be prepared for vLLM: {child.cause}."
        command = [vllm, *launch.arguments(self._options, self._socket)]
        environment = process.environment(vllm, self._scratch, self._options.threads)
        async with process.started(command, self._scratch, environment) as child, asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in (self._watch(child), self._exit_of(child))]
            (first, *_), others = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self.can_answer = False
            for task in others:
                task.cancel()
            return first.result()

    async def _exit_of(self, child: process.Child) -> str:
        await child.ended()
        if self.has_started:
            return f"vLLM ended: {child.cause}."
        return f"vLLM did not start: {child.cause}. Correct that, or pass --engine embedded."

    async def _watch(self, child: process.Child) -> str:
        while not await self._is_healthy():  # noqa: ASYNC110
            await asyncio.sleep(_CHECK_SECONDS)
        try:
            gap = await probes.probe_gap(self._engine, self._manifest)
        except (RequestError, aiohttp.ClientError) as error:
            return f"vLLM failed on the probes ({error}): {child.cause}. Correct that, or pass --engine embedded."
        if not gap <= (limit := probes.tolerance(self._manifest, self._launch.precision)):
            return (
                f"The model {self._manifest.name!r} fails its probes on vLLM in {self._launch.precision}: its answers "
                f"differ from the recorded ones by {gap:.4g}, and the limit is {limit:g}. Its weights or tokenizer are "
                "not the ones that were trained, or vLLM runs it differently. Package it again, or pass another "
                "--precision or --engine embedded."
            )
        child.forget_errors()
        self.has_started = self.can_answer = True
        while self._engine.silent_seconds < RESPONSE_TIMEOUT_SECONDS:  # noqa: ASYNC110
            await asyncio.sleep(_CHECK_SECONDS)
        return f"vLLM has hung: it gave no token in {RESPONSE_TIMEOUT_SECONDS} seconds."

    async def _is_healthy(self) -> bool:
        with contextlib.suppress(aiohttp.ClientError):
            async with self.session.get("/health") as response:
                return response.status == 200
        return False


@contextlib.asynccontextmanager
async def running(
    archive: Unpacked, name: str, options: ServerOptions, metrics: Metrics, scratch: Path
) -> AsyncIterator[Vllm]:
    vllm = Vllm(archive, name, options, metrics, scratch)
    async with vllm.session:
        try:
            yield vllm
        finally:
            vllm.life.cancel()
            await asyncio.wait([vllm.life])


def _plan(archive: Unpacked, options: ServerOptions) -> process.Launch:
    folder, manifest, device = archive.folder / MODEL_FOLDER, archive.manifest, default_device()
    weights = weights_folder(folder, manifest)
    precisions = choose_precisions(manifest, device, options.precision, precision_name(checkpoint_size(weights)[0]))
    precision = next(each for each in precisions if each != "int8")
    rank = adapter_rank(folder, manifest)
    heads = head_counts(load_config(weights))
    return process.Launch(weights, folder, rank, precision, manifest.max_length, device == "cuda", heads)


def _generation_config(folder: Path) -> GenerationConfig:
    """As transformers gives it to the model."""
    if (folder / "generation_config.json").exists():
        return GenerationConfig.from_pretrained(folder, local_files_only=True)
    return GenerationConfig.from_model_config(load_config(folder))

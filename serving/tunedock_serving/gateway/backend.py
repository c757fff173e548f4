"""The gateway's client for TorchServe."""

import asyncio
import json
from collections.abc import Iterator

import aiohttp

from tunedock_serving.protocol import RequestError, Result, encode
from tunedock_serving.torchserve import MODEL, RESPONSE_TIMEOUT_SECONDS, TorchServe

# A long list goes to the workers in jobs of this size, so that short requests get their turn in between.
_JOB_TEXTS = 64
_JOB_CHARACTERS = 4000


class Backend:
    def __init__(self, torchserve: TorchServe, session: aiohttp.ClientSession, workers: int) -> None:
        self._torchserve = torchserve
        self._session = session
        self._workers = workers
        self._url = f"{torchserve.inference_url}/predictions/{MODEL}"
        self._headers: dict[str, str] = {}

    async def ready_workers(self) -> int:
        """A worker is ready only once it has replayed the archive's probes."""
        try:
            async with self._session.get(
                f"{self._torchserve.management_url}/models/{MODEL}",
                headers=self._torchserve.authorization("management"),
                timeout=aiohttp.ClientTimeout(total=10),
                raise_for_status=True,
            ) as response:
                (model,) = await response.json()
        except (aiohttp.ClientError, OSError, ValueError):
            return 0
        return sum(worker["status"] == "READY" for worker in model["workers"])

    async def predict(self, texts: list[str]) -> list[Result]:
        jobs = list(split_into_jobs(texts))
        if len(jobs) == 1:
            return await self._send(texts)
        results: list[Result] = []
        for start in range(0, len(jobs), self._workers):
            for part in await asyncio.gather(*map(self._send, jobs[start : start + self._workers])):
                results += part
        return results

    async def _send(self, texts: list[str]) -> list[Result]:
        self._headers = self._headers or self._torchserve.authorization("inference")
        try:
            async with self._session.post(
                self._url, data=encode({"instances": texts, "full": True}), headers=self._headers
            ) as response:
                status, body = response.status, await response.read()
        except TimeoutError:
            raise RequestError(504, f"The model gave no answer in {RESPONSE_TIMEOUT_SECONDS} seconds.") from None
        except aiohttp.ClientError:
            status, body = 503, b"{}"
        reply = json.loads(body or b"{}")
        if status == 200:
            return list(reply["predictions"])
        if "error" in reply:
            raise RequestError(status, reply["error"]["message"])
        raise RequestError(503, "The model's worker stopped before it answered. Send the request again.")


def split_into_jobs(texts: list[str]) -> Iterator[list[str]]:
    job: list[str] = []
    characters = 0
    for text in texts:
        if job and (len(job) == _JOB_TEXTS or characters + len(text) > _JOB_CHARACTERS):
            yield job
            job, characters = [], 0
        job.append(text)
        characters += len(text)
    if job:
        yield job

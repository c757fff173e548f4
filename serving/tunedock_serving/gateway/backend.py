"""The gateway's client for TorchServe."""

from typing import Any

import aiohttp
from pydantic_core import from_json

from tunedock_serving.protocol import RequestError, encode
from tunedock_serving.torchserve import MODEL, RESPONSE_TIMEOUT_SECONDS, TorchServe


class Backend:
    def __init__(self, torchserve: TorchServe, session: aiohttp.ClientSession) -> None:
        self._torchserve = torchserve
        self._session = session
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

    async def call(self, method: str, **arguments: object) -> Any:
        """Runs a method of `Worker` in whichever worker is free."""
        self._headers = self._headers or self._torchserve.authorization("inference")
        try:
            async with self._session.post(self._url, data=encode([method, arguments]), headers=self._headers) as reply:
                if reply.status == 200:
                    return from_json(await reply.read())
        except TimeoutError:
            raise RequestError(504, f"The model gave no answer in {RESPONSE_TIMEOUT_SECONDS} seconds.") from None
        except aiohttp.ClientError:
            pass
        raise RequestError(503, "The model's worker stopped before it answered. Send the request again.")

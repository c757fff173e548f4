"""vLLM as a `GenerationEngine`. Only token ids go to it and come back, so the text is what the other engine gives."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, cast

import aiohttp
from pydantic_core import from_json

from tunedock.manifest import Generation, Manifest
from tunedock_serving.engine.output import Output
from tunedock_serving.gateway.engine import Delta, GenerationRequest
from tunedock_serving.predictors.intake import Intake
from tunedock_serving.protocol import BUSY, RequestError, encode
from tunedock_serving.vllm.process import ADAPTER, BASE

_JSON = {"Content-Type": "application/json"}
_STOPPED = "The model's engine stopped before it answered. Send the request again."
# Tokenizing more than this would hold up other callers' tokens.
_INLINE_BYTES = 2000


class VllmEngine:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        intake: Intake,
        manifest: Manifest,
        max_wait_seconds: float,
        observe_batch_size: Callable[[int], None],
    ) -> None:
        self._session, self.intake, self._manifest = session, intake, manifest
        self._max_wait, self._observe_batch_size = max_wait_seconds, observe_batch_size
        self._model = ADAPTER if manifest.base_digest else BASE
        # Both in the order of their arrival.
        self._waiting: dict[Output, None] = {}
        self._decoding: dict[Output, None] = {}
        self._progress = time.monotonic()

    @property
    def silent_seconds(self) -> float:
        """How long it has had requests and given none of them a token."""
        return time.monotonic() - self._progress if self._waiting or self._decoding else 0

    async def generate(self, request: GenerationRequest) -> AsyncGenerator[Delta]:
        opening: Any = lambda: self.intake.open(self._manifest.max_length, **request)  # noqa: E731
        output, sampling = opening() if len(encode(request)) < _INLINE_BYTES else await asyncio.to_thread(opening)
        async with aclosing(self._choices(output, self._body(output, **sampling))) as choices:
            async for choice in choices:
                for token in choice["token_ids"]:
                    yield cast(Delta, delta := output.add(token))
                    if "finish_reason" in delta:
                        return
                if reason := choice["finish_reason"]:
                    if reason not in ("stop", "length"):
                        break
                    yield cast(Delta, output.finish(reason))
                    return
        raise RequestError(503, _STOPPED)

    def _body(
        self, output: Output, temperature: float = 0, top_p: float = 1, seed: int | None = None
    ) -> dict[str, Any]:
        own = cast(Generation, self._manifest.generation).logits_processors
        fewest = max(own.get("min_new_tokens", 0), own.get("min_length", 0) - len(output.prompt), 0)
        return {
            "prompt": output.prompt,
            "max_tokens": output.max_tokens,
            "min_tokens": min(fewest, output.max_tokens),
            "stop_token_ids": sorted(output.end_ids),
            "repetition_penalty": own.get("repetition_penalty", 1),
            "temperature": temperature if top_p else 0,
            "top_p": top_p or 1,
            "seed": None if seed is None else seed % 2**63,
            "stream": True,
            "return_token_ids": True,
        }

    async def _choices(self, output: Output, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any]]:
        """Closing the connection is what aborts a request."""
        if not self.silent_seconds:
            self._progress = time.monotonic()
        self._waiting[output] = None
        try:
            async with asyncio.timeout(None) as turned_away:
                watching = asyncio.create_task(self._turn_away(output, turned_away))
                try:
                    response = await self._post(body)
                    try:
                        line = await response.content.readline()
                    except BaseException:
                        response.close()
                        raise
                finally:
                    watching.cancel()
            self._decoding[output] = self._waiting.pop(output)
            async with response:
                while line:
                    if line.startswith(b"data: {"):
                        self._note_progress(output)
                        if "error" in (event := from_json(line[6:])):
                            return
                        yield event["choices"][0]
                    line = await response.content.readline()
        except TimeoutError:
            raise RequestError(429, BUSY) from None
        except aiohttp.ClientError:
            raise RequestError(503, _STOPPED) from None
        finally:
            self._waiting.pop(output, None)
            self._decoding.pop(output, None)

    def _note_progress(self, output: Output) -> None:
        self._progress = time.monotonic()
        if output is next(iter(self._decoding)):  # Which is once in each step.
            self._observe_batch_size(len(self._decoding))

    async def _turn_away(self, output: Output, wait: asyncio.Timeout) -> None:
        """A long prefill may take its time, and a wait for room in the KV cache may not. The newest ones wait."""
        await asyncio.sleep(self._max_wait)
        async with self._session.get("/metrics") as response:
            counts = re.findall(r"(?m)^vllm:num_requests_waiting\{.*\} (\S+)", await response.text())
        if list(self._waiting)[::-1].index(output) < sum(map(float, counts)):
            wait.reschedule(0)

    async def _post(self, body: dict[str, Any]) -> aiohttp.ClientResponse:
        content = encode(body | {"model": self._model})
        response = await self._session.post("/v1/completions", data=content, headers=_JSON)
        if response.status != 200:
            response.close()
            # Its message could quote the request.
            raise RequestError(503 if response.status >= 500 else 500, f"vLLM answered {response.status}.")
        return response

    async def prompt_logprobs(self, ids: list[int]) -> list[tuple[float, float]]:
        """For each token after the first: its log-probability, and that of the likeliest in its place."""
        body = {"prompt": ids, "max_tokens": 1, "prompt_logprobs": 1}
        async with await self._post(body) as response:
            places = (await response.json())["choices"][0]["prompt_logprobs"][1:]
        return [
            (place[str(token)]["logprob"], max(each["logprob"] for each in place.values()))
            for token, place in zip(ids[1:], places, strict=True)
        ]

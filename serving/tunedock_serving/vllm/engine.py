"""vLLM as a `GenerationEngine`. Only token ids go to it and come back, so the text is what the other engine gives."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, cast

import aiohttp
from pydantic_core import from_json

from tunedock.manifest import Manifest
from tunedock_serving.engine.output import Output
from tunedock_serving.gateway.engine import Delta, GenerationRequest
from tunedock_serving.predictors.intake import Intake
from tunedock_serving.protocol import BUSY, RequestError, encode
from tunedock_serving.structured.schemas import refusal
from tunedock_serving.vllm.bodies import completion_body, tokens_of
from tunedock_serving.vllm.process import ADAPTER, BASE

_JSON = {"Content-Type": "application/json"}
_STOPPED = "The model's engine stopped before it answered. Send the request again."
# Tokenizing more than this would hold up other callers' tokens.
_INLINE_BYTES = 2000
_GRAMMAR_POLL_SECONDS = 0.002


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
        opening = partial(self.intake.open, self._manifest.max_length, **request)
        output, params = opening() if len(encode(request)) < _INLINE_BYTES else await asyncio.to_thread(opening)
        # It gets only grammars that have compiled here, and `output` follows each token with the same grammar.
        while output.constraint and not output.constraint.is_ready():  # noqa: ASYNC110
            await asyncio.sleep(_GRAMMAR_POLL_SECONDS)
        async with aclosing(self._choices(output, completion_body(output, params))) as choices:
            async for choice in choices:
                for token, logprobs in tokens_of(choice, params):
                    yield cast(Delta, delta := output.add(token, logprobs))
                    if "finish_reason" in delta:
                        return
                if choice["finish_reason"] in ("stop", "length"):
                    reason = "length" if output.constraint else choice["finish_reason"]
                    yield cast(Delta, output.finish({"text": ""}, reason))
                    return
        raise RequestError(503, _STOPPED)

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
            if response.status == 400 and "structured_outputs" in body:
                raise refusal("vLLM refuses it")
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

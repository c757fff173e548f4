"""The routes of a generator."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any, cast

from aiohttp import web

from tunedock.manifest import Manifest
from tunedock_serving.gateway import openai
from tunedock_serving.gateway.engine import GenerationEngine, GenerationRequest
from tunedock_serving.gateway.http import Route, json_response
from tunedock_serving.protocol import MAX_TEXT_CHARACTERS, RequestError, Result, add_delta, encode, parse_body

# A list of prompts takes at most this many places at once, so that others can still join.
_PLACES = 16
_COMPLETION_TOKENS = 16

_Choice = Callable[[str, bool], dict[str, Any]]
"""From a text, and whether it is the first of its choice, to the keys that hold it."""


class GenerationRoutes:
    def __init__(self, engine: GenerationEngine, name: str, manifest: Manifest) -> None:
        self._engine, self._name, self._manifest = engine, name, manifest
        self.others: dict[str, Route] = {"/v1/completions": self._complete, "/v1/chat/completions": self._chat}

    async def predict(self, _: web.Request, body: bytes) -> web.StreamResponse:
        query = parse_body(body)
        options = query.options(self._manifest)
        results = await self._whole([{"input": text, **options} for text in query.texts])
        return json_response(query.answer(results, self._manifest))

    async def _complete(self, request: web.Request, body: bytes) -> web.StreamResponse:
        asked = openai.Completions.read(body)
        requests = asked.requests([{"prompt": text} for text in asked.prompt], asked.max_tokens or _COMPLETION_TOKENS)
        return await self._respond(request, asked, requests, "text_completion", lambda text, _: {"text": text})

    async def _chat(self, request: web.Request, body: bytes) -> web.StreamResponse:
        asked = openai.Chat.read(body)
        if sum(len(message.content) for message in asked.messages) > MAX_TEXT_CHARACTERS:
            raise RequestError(400, "The messages are far past the model's context window. Shorten them.")
        requests = asked.requests(
            [asked.model_dump(include={"messages"})], asked.max_completion_tokens or asked.max_tokens
        )

        def choice(text: str, first: bool) -> dict[str, Any]:
            return {
                "delta" if asked.stream else "message": {**({"role": "assistant"} if first else {}), "content": text}
            }

        kind = "chat.completion.chunk" if asked.stream else "chat.completion"
        return await self._respond(request, asked, requests, kind, choice)

    async def _respond(
        self, request: web.Request, asked: openai.Sampling, requests: list[dict[str, Any]], kind: str, choice: _Choice
    ) -> web.StreamResponse:
        head = {"id": f"cmpl-{secrets.token_hex(12)}", "object": kind, "created": int(time.time()), "model": self._name}

        def describe(index: int, delta: Result, first: bool = True) -> dict[str, Any]:
            return {"index": index, **choice(delta["text"], first), "finish_reason": delta.get("finish_reason")}

        if not asked.stream:
            results = await self._whole(requests)
            choices = [describe(index, result) for index, result in enumerate(results)]
            return json_response(head | {"choices": choices, "usage": _usage(results, asked.n)})

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})

        async def send(event: bytes) -> None:
            # The status is held back until there is a token, so that a prompt that is too long still gets its 400.
            await response.prepare(request)
            await response.write(b"data: " + event + b"\n\n")

        begun: set[int] = set()
        ends: dict[int, Result] = {}
        with contextlib.suppress(ConnectionError):
            try:
                async with contextlib.aclosing(self._deltas(requests)) as deltas:
                    async for index, delta in deltas:
                        ends[index] = delta
                        if delta["text"] or "finish_reason" in delta or index not in begun:
                            await send(encode(head | {"choices": [describe(index, delta, index not in begun)]}))
                            begun.add(index)
            except RequestError as error:
                if not response.prepared:
                    raise
                await send(error.body())
                return response
            if asked.stream_options.include_usage:
                await send(encode(head | {"choices": [], "usage": _usage([ends[at] for at in sorted(ends)], asked.n)}))
            await send(b"[DONE]")
        return response

    async def _whole(self, requests: list[dict[str, Any]]) -> list[Result]:
        results: list[Result] = [{"text": ""} for _ in requests]
        async with contextlib.aclosing(self._deltas(requests)) as deltas:
            async for index, delta in deltas:
                add_delta(results[index], delta)
        return results

    async def _deltas(self, requests: list[dict[str, Any]]) -> AsyncGenerator[tuple[int, Result], None]:
        """The deltas of several answers as they come, each with its answer's position."""
        arrived: asyncio.Queue[tuple[int, Result] | RequestError] = asyncio.Queue()
        remaining = enumerate(requests)

        async def work() -> None:
            try:
                for index, request in remaining:
                    async with contextlib.aclosing(self._engine.generate(cast(GenerationRequest, request))) as deltas:
                        async for delta in deltas:
                            arrived.put_nowait((index, dict(delta)))
            except RequestError as error:
                arrived.put_nowait(error)

        tasks = [asyncio.create_task(work()) for _ in requests[:_PLACES]]
        try:
            unfinished = len(requests)
            while unfinished:
                if isinstance(item := await arrived.get(), RequestError):
                    raise item
                unfinished -= "finish_reason" in item[1]
                yield item
        finally:
            for task in tasks:
                task.cancel()


def _usage(ends: list[Result], choices_per_prompt: int) -> dict[str, int]:
    read = sum(end["prompt_tokens"] for end in ends[::choices_per_prompt])
    written = sum(end["completion_tokens"] for end in ends)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

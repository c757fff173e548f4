"""The routes of a generator."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any, cast

from aiohttp import web

from tunedock.manifest import Manifest
from tunedock_serving.gateway import huggingface, openai
from tunedock_serving.gateway.choices import chat_choice, completion_choice
from tunedock_serving.gateway.engine import GenerationEngine, GenerationRequest
from tunedock_serving.gateway.http import Call, Route, json_response
from tunedock_serving.protocol import (
    DEFAULT_NEW_TOKENS,
    Query,
    RequestError,
    Result,
    add_delta,
    encode,
    load_json,
    parse_value,
)

# A list of prompts takes at most this many places at once, so that others can still join.
_PLACES = 16
_BYTES_PER_TOKEN, _BYTES_PER_LOGPROB = 16, 500

_Choice = Callable[[Result, int | None], dict[str, Any]]


class GenerationRoutes:
    def __init__(self, engine: GenerationEngine, name: str, manifest: Manifest) -> None:
        self._engine, self._name, self._manifest = engine, name, manifest
        self.others: dict[str, Route] = {"/v1/completions": self._complete, "/v1/chat/completions": self._chat}

    async def predict(self, call: Call) -> web.StreamResponse:
        query = _read(load_json(call.body))
        if isinstance(query, huggingface.Generation):
            return await self._for_hugging_face(call, query)
        options = query.options(self._manifest)
        results = await self._whole(call, [{"input": text, **options} for text in query.texts])
        return json_response(query.answer(results, self._manifest))

    async def _complete(self, call: Call) -> web.StreamResponse:
        asked = openai.Completions.read(load_json(call.body))
        return await self._respond(call, asked, asked.requests(), "text_completion", completion_choice)

    async def _chat(self, call: Call) -> web.StreamResponse:
        asked = openai.Chat.read(load_json(call.body))
        kind = "chat.completion.chunk" if asked.stream else "chat.completion"
        return await self._respond(call, asked, asked.requests(), kind, partial(chat_choice, streamed=asked.stream))

    async def _respond(
        self, call: Call, asked: openai.Sampling, requests: list[dict[str, Any]], kind: str, choice: _Choice
    ) -> web.StreamResponse:
        head = {"id": f"cmpl-{secrets.token_hex(12)}", "object": kind, "created": int(time.time()), "model": self._name}

        def describe(index: int, delta: Result, before: int | None = None) -> dict[str, Any]:
            return {"index": index, **choice(delta, before), "finish_reason": delta.get("finish_reason")}

        if not asked.stream:
            results = await self._whole(call, requests)
            choices = [describe(index, result) for index, result in enumerate(results)]
            return json_response(head | {"choices": choices, "usage": _usage(results, asked.n)})

        async def events() -> AsyncGenerator[bytes]:
            latest: dict[int, Result] = {}
            sent: dict[int, int] = {}
            async with contextlib.aclosing(self._deltas(requests)) as deltas:
                async for index, delta in deltas:
                    if any(delta.values()) or index not in sent:
                        yield encode(head | {"choices": [describe(index, delta, sent.get(index))]})
                    latest[index], sent[index] = delta, sent.get(index, 0) + len(delta["text"])
            if asked.stream_options.include_usage:
                yield encode(head | {"choices": [], "usage": _usage([latest[at] for at in sorted(latest)], asked.n)})
            yield b"[DONE]"

        return await call.stream(events())

    async def _for_hugging_face(self, call: Call, asked: huggingface.Generation) -> web.StreamResponse:
        if not asked.stream:
            return json_response([asked.answer(result) for result in await self._whole(call, [asked.request()])])

        async def events() -> AsyncGenerator[bytes]:
            result: Result = {"text": ""}
            async with contextlib.aclosing(self._deltas([asked.request()])) as deltas:
                async for index, delta in deltas:
                    add_delta(result, delta)
                    ending = asked.answer(result) if "finish_reason" in delta else {}
                    yield encode({"index": index, "token": {"text": delta["text"], "special": False}, **ending})

        return await call.stream(events())

    async def _whole(self, call: Call, requests: list[dict[str, Any]]) -> list[Result]:
        await call.reserve_answer(sum(map(self._most_bytes, requests)))
        results: list[Result] = [{"text": ""} for _ in requests]
        async with contextlib.aclosing(self._deltas(requests)) as deltas:
            async for index, delta in deltas:
                add_delta(results[index], delta)
        return results

    def _most_bytes(self, request: dict[str, Any]) -> int:
        tokens = min(request.get("max_tokens") or DEFAULT_NEW_TOKENS, self._manifest.max_length)
        return int(tokens * (_BYTES_PER_TOKEN + _BYTES_PER_LOGPROB * (request.get("logprobs", -1) + 1)))

    async def _deltas(self, requests: list[dict[str, Any]]) -> AsyncGenerator[tuple[int, Result]]:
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


def _read(values: object) -> Query | huggingface.Generation:
    return huggingface.Generation.read(values) if huggingface.is_theirs(values) else parse_value(values)


def _usage(ends: list[Result], choices_per_prompt: int) -> dict[str, int]:
    read = sum(end["prompt_tokens"] for end in ends[::choices_per_prompt])
    written = sum(end["completion_tokens"] for end in ends)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

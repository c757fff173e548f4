"""Clients that each send their next request as soon as the last is answered."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import aiohttp
import uvloop


class Load(NamedTuple):
    seconds: float
    latencies: list[float]
    answers: list[Any]


def run_load(
    ask: Callable[[aiohttp.ClientSession, Any], Awaitable[Any]],
    items: Sequence[Any],
    clients: int,
    connector: Callable[[], aiohttp.BaseConnector] | None = None,
) -> Load:
    latencies, answers = [0.0] * len(items), [None] * len(items)
    remaining = enumerate(items)

    async def client(session: aiohttp.ClientSession) -> None:
        for at, item in remaining:
            started = time.perf_counter()
            answers[at] = await ask(session, item)
            latencies[at] = time.perf_counter() - started

    async def crowd() -> float:
        async with aiohttp.ClientSession(
            connector=connector and connector(), raise_for_status=True, timeout=aiohttp.ClientTimeout(total=900)
        ) as session:
            started = time.perf_counter()
            await asyncio.gather(*(client(session) for _ in range(clients)))
            return time.perf_counter() - started

    return Load(uvloop.run(crowd()), latencies, answers)

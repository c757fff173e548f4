"""Ten times a server's capacity, in requests of mixed sizes, inside the memory that its pod would get.

    python -m benchmarks.serving.soak RELEASE TWEETS REVIEWS --minutes 10

It fails if a process ends, memory passes the limit, or any request gets other than a whole answer or a 429.
"""

import argparse
import asyncio
import itertools
import json
import random
import sys
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil
import uvloop

from benchmarks.serving import servers
from benchmarks.serving.encoders import read_texts
from tunedock.memory import MIB, held_bytes, server_mib
from tunedock.release import Release
from tunedock.tasks import get_task

OVERLOAD = 10
GAUGING_SECONDS = 30


def draw_request(draw: random.Random, generates: bool, tweets: list[str], reviews: list[str]) -> tuple[str, dict, int]:
    """A path, a body and how many answers it should get."""
    text = draw.choices([draw.choice(tweets), draw.choice(reviews), " ".join(draw.sample(reviews, 6))], [85, 14, 1])[0]
    if generates:
        tokens, count = draw.choices([(8, 1), (64, 1), (256, 2), (7700, 3)], [60, 35, 4, 1])[0]
        return "/v1/completions", {"prompt": text, "max_tokens": tokens, "n": count}, count
    count, padding = draw.choices([(1, 0), (32, 0), (1000, 0), (1, 3_000_000)], [950, 40, 2, 8])[0]
    return "/score", {"instances": [text, *draw.sample(tweets, count - 1)], "own": "x" * padding}, count


async def soak(server: servers.Running, requests, seconds: float) -> dict:
    gateway = psutil.Process(server.pid)
    family, outcomes, sizes = [gateway, *gateway.children(recursive=True)], Counter(), []

    async def ask(session: aiohttp.ClientSession) -> None:
        path, body, count = next(requests)
        try:
            async with session.post(server.url + path, json=body) as response:
                answer = await response.json()
        except aiohttp.ClientError as error:
            outcomes[type(error).__name__] += 1
            return
        is_whole = response.status != 200 or len(answer.get("choices") or answer["predictions"]) == count
        outcomes[str(response.status) if is_whole else "incomplete"] += 1

    async def keep_asking(session: aiohttp.ClientSession) -> None:
        while True:
            await ask(session)

    async def watch() -> None:
        while True:
            sizes.append(sum(process.memory_info().rss for process in family))
            await asyncio.sleep(0.2)

    options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
    async with aiohttp.ClientSession(**options) as session:
        watching, gauging = asyncio.create_task(watch()), [asyncio.create_task(keep_asking(session)) for _ in range(16)]
        await asyncio.sleep(GAUGING_SECONDS)
        for task in gauging:
            task.cancel()
        capacity, started = outcomes.pop("200") / GAUGING_SECONDS, time.monotonic()
        async with asyncio.TaskGroup() as group:
            for at in range(round(seconds * capacity * OVERLOAD)):
                await asyncio.sleep(started + at / capacity / OVERLOAD - time.monotonic())
                group.create_task(ask(session))
            print(f"The load has ended, at a peak of {max(sizes) // MIB} MiB so far: {dict(outcomes)}", flush=True)
        ended = watching.done() or not all(process.is_running() for process in family)
        watching.cancel()
    return {
        "capacity_per_s": round(capacity, 2),
        "seconds_until_the_last_answer": round(time.monotonic() - started),
        "outcomes": outcomes,
        "first_mib": sizes[0] // MIB,
        "peak_mib": max(sizes) // MIB,
        "a_process_ended": ended,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("release", "tweets", "reviews"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    release, draw = Release.read(arguments.release), random.Random(0)
    kinds = get_task(release.task).generates, read_texts(arguments.tweets), read_texts(arguments.reviews)
    limit = server_mib(held_bytes(release.parameters, release.stored_precision), kv_cache_bytes=release.kv_cache_bytes)
    with servers.tunedock(arguments.release, "--workers=1", "--threads=1", f"--memory-mib={limit}") as server:
        requests = (draw_request(draw, *kinds) for _ in itertools.count())
        found = uvloop.run(soak(server, requests, arguments.minutes * 60))
    print(json.dumps(found | {"limit_mib": limit}))
    sys.exit(found["a_process_ended"] or found["peak_mib"] > limit or not found["outcomes"].keys() <= {"200", "429"})


if __name__ == "__main__":
    main()

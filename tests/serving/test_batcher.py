import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunedock.server_options import ServerOptions
from tunedock_serving.gateway.batcher import Batcher
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.machine import WorkerPlan
from tunedock_serving.protocol import RequestError


class Batches(list):
    def __init__(self):
        self.threads = []


def recording_batcher(workers=1, seconds=0, **options):
    batches = Batches()

    async def send(threads, items):
        batches.append([text for text, _ in items])
        batches.threads.append(threads)
        await asyncio.sleep(seconds)
        if any(text == "fatal" for text, _ in items):
            raise RequestError(503, "stopped")
        return [{"text": text} for text, _ in items]

    return Batcher(send, ServerOptions(**options), WorkerPlan(workers, 1), 512, Metrics()), batches


def together(batcher, requests):
    async def ask():
        return await asyncio.gather(*(batcher.predict(texts, {}) for texts in requests), return_exceptions=True)

    return asyncio.run(ask())


@given(st.lists(st.lists(st.integers(1, 3000), max_size=12), max_size=12), st.integers(1, 3), st.integers(1, 9))
def test_every_text_is_sent_once_and_answered_in_its_place(lengths, workers, size):
    requests = [
        [f"{at} {place} " + "x" * length for place, length in enumerate(each)] for at, each in enumerate(lengths)
    ]
    batcher, batches = recording_batcher(workers, batch_size=size, max_wait_seconds=1e6)
    assert together(batcher, requests) == [[{"text": text} for text in texts] for texts in requests]
    assert sum(map(len, batches)) == sum(map(len, requests)) and all(len(batch) <= size for batch in batches)


def test_a_long_text_and_a_long_list_do_not_hold_up_short_texts():
    batcher, batches = recording_batcher(seconds=0.05)
    together(batcher, [["first"], ["listed"] * 400, ["x" * 2000], *[["short"]] * 30])
    assert batches[1].count("short") == 30 and batches[2] == ["x" * 2000]


def test_a_request_that_would_wait_too_long_is_refused():
    batcher, _ = recording_batcher(max_wait_seconds=1)
    outcomes = together(batcher, [["x" * 2000]] * 8)
    assert [getattr(each, "status", 200) for each in outcomes] == [200] * 3 + [429] * 5


def test_the_rest_of_a_failed_or_abandoned_request_is_never_sent():
    batcher, batches = recording_batcher(seconds=0.02, batch_size=1)

    async def ask():
        with pytest.raises(RequestError):
            await batcher.predict(["fatal", "a", "b"], {})
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(batcher.predict(["left", "c", "d"], {}), 0.001)
        await batcher.predict(["last"], {})

    asyncio.run(ask())
    assert batches == [["fatal"], ["left"], ["last"]]


def test_a_lone_caller_gets_every_core_and_a_crowd_one_for_each_batch():
    batcher, batches = recording_batcher(workers=4, seconds=0.01, batch_size=1)
    together(batcher, [["alone"]])
    together(batcher, [["first"], *[["others"]] * 8])
    assert batches.threads == [4, 4] + [1] * 8


def test_a_batch_of_huge_texts_stays_small():
    batcher, batches = recording_batcher(max_wait_seconds=1e6)
    together(batcher, [["short"] * 1000, *[["x" * 100_000] * 10] * 4])
    assert max(sum(map(len, batch)) for batch in batches) < 400_000

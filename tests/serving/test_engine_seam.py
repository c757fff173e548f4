"""The gateway's side of generation, with an engine that is not ours."""

import asyncio
from contextlib import aclosing

import pytest

from tunedock.server_options import ServerOptions
from tunedock_serving.gateway.admission import Admission
from tunedock_serving.gateway.metrics import Metrics
from tunedock_serving.protocol import RequestError


class Spelling:
    """Spells out its prompt."""

    def __init__(self):
        self.running = []

    async def generate(self, request):
        self.running.append(request["prompt"])
        try:
            for letter in request["prompt"]:
                await asyncio.sleep(0)
                yield {"text": letter}
        finally:
            self.running.remove(request["prompt"])


def test_any_engine_gets_the_same_queue_and_a_caller_who_leaves_frees_a_place():
    async def scenario():
        engine = Spelling()
        admission = Admission(engine, ServerOptions(batch_size=1, max_queue=1), Metrics())

        async def whole(prompt):
            return "".join([delta["text"] async for delta in admission.generate({"prompt": prompt})])

        async with aclosing(admission.generate({"prompt": "first"})) as first:
            await anext(first)
            queued = asyncio.create_task(whole("second"))
            await asyncio.sleep(0)
            with pytest.raises(RequestError) as refused:
                await whole("third")
            assert (refused.value.status, engine.running) == (429, ["first"])
        assert (await queued, engine.running) == ("second", [])

    asyncio.run(scenario())


def test_a_request_that_waits_too_long_gets_429():
    async def scenario():
        admission = Admission(Spelling(), ServerOptions(batch_size=1, max_wait_seconds=0.01), Metrics())
        async with aclosing(admission.generate({"prompt": "first"})) as first:
            await anext(first)
            with pytest.raises(RequestError, match="Too many"):
                await anext(admission.generate({"prompt": "second"}))
        assert await anext(admission.generate({"prompt": "third"})) == {"text": "t"}

    asyncio.run(scenario())

"""Workers that are busy for good, or whose GPU is gone."""

import asyncio
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch

from tunedock_serving import channel
from tunedock_serving.gateway.workers import CHECK_SECONDS, WorkerPool
from tunedock_serving.protocol import RequestError
from tunedock_serving.worker import Worker


@pytest.mark.parametrize(("probe_seconds", "patience"), [(0.01, 30), (1, 100)])
def test_a_worker_that_spins_is_killed_and_a_slow_model_gets_longer(probe_seconds, patience, monkeypatch):
    monkeypatch.setattr("tunedock_serving.gateway.workers._STALLED_SECONDS", 1e6)

    async def scenario(process):
        pool, reader = WorkerPool(500), asyncio.StreamReader()
        reader.feed_data(channel.frame({"pid": process.pid, "probe_seconds": probe_seconds, "facts": {}}))
        attending = asyncio.create_task(pool.attend(reader, Mock()))
        call = asyncio.create_task(pool.call("facts"))
        await asyncio.sleep(0.01)
        for _ in range(int(patience / CHECK_SECONDS)):
            pool.check()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.2)
        pool.check()
        assert process.wait(10) == -9
        reader.feed_eof()
        with pytest.raises(RequestError, match="Send the request again"):
            await call
        await attending
        assert pool.ready == 0

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        asyncio.run(scenario(process))


@pytest.mark.parametrize("broken", [False, True])
def test_a_worker_ends_when_an_error_has_broken_its_cuda_context(broken, monkeypatch):
    worker, failure = Worker(), RuntimeError("CUDA error: an illegal memory access was encountered")
    worker.predictor = Mock(device=torch.device("cuda"), **{"predict.side_effect": failure})
    monkeypatch.setattr(torch.cuda, "synchronize", Mock(side_effect=failure if broken else None))
    monkeypatch.setattr("os._exit", ending := Mock())
    assert worker.predict([("good", {})])[0]["error"]["code"] == 500
    assert ending.called == broken

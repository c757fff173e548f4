"""The handler that `tunedock serve` gives TorchServe to start and restart. It answers the gateway directly."""

import os
import select
import shutil
import signal
import socket
import threading
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NoReturn

from tunedock_serving import channel, worker
from tunedock_serving.protocol import Options, Result


class WorkerProcess(worker.Worker):
    def initialize(self, context: Any) -> None:
        self._address, self._gateway = Path(context.model_yaml_config["socket"]), socket.socket(socket.AF_UNIX)
        if self._gateway.connect_ex(str(self._address)):
            self._end_with_the_gateway()
        # TorchServe keeps the main thread. Loading there too would leave a second team of OpenMP threads, and with
        # more of those than cores, all of them sleep between operators.
        loaded: Future[None] = Future()
        threading.Thread(target=self._live, args=(context, loaded), daemon=True).start()
        while not loaded.done():
            # Until this worker is ready, the gateway sends nothing, so all that can be read is its end.
            if select.select([self._gateway], [], [], 0.1)[0] and not loaded.done():
                self._end_with_the_gateway()
        loaded.result()

    def handle(self, requests: Any, context: Any) -> NoReturn:
        raise RuntimeError("This worker answers only its gateway.")

    def predict_on(self, threads: int, items: Sequence[tuple[str, Options]]) -> list[Result]:
        import torch

        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        return self.predict(items)

    def _live(self, context: Any, loaded: Future[None]) -> None:
        try:
            super().initialize(context)
            started = time.perf_counter()
            self.predictor.probe_gap()
        except Exception as error:
            loaded.set_exception(error)
            return
        loaded.set_result(None)
        reply: object = {"pid": os.getpid(), "probe_seconds": time.perf_counter() - started, "facts": self.facts()}
        calls = self._gateway.makefile("rb")
        try:
            while True:
                self._gateway.sendall(channel.frame(reply))
                method, arguments = channel.receive(calls)
                reply = getattr(self, method)(**arguments)
        except EOFError, ConnectionError:
            self._end_with_the_gateway()
        except BaseException as error:
            traceback.print_tb(error.__traceback__)
            os._exit(1)

    def _end_with_the_gateway(self) -> None:
        """It was killed, or it would have ended this process first. Java and all workers are one process group."""
        shutil.rmtree(self._address.parent, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

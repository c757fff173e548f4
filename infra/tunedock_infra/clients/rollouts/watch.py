"""The loop that polls a rollout."""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tenacity

from tunedock.errors import UserError
from tunedock_infra.clients.rollouts.diagnosis import Snapshot
from tunedock_infra.clients.tools import kubectl_command, run_kubectl

POLL_SECONDS = 2.0


@contextlib.contextmanager
def watching(access: Mapping[str, Any], namespace: str, deployment: str, is_parked: bool) -> Iterator[Watch]:
    """`access` has a stack's `kubeconfig` or `kubectl_options`."""
    with tempfile.TemporaryDirectory(prefix="tunedock-") as scratch:
        yield Watch([*kubectl_command(access, Path(scratch)), "--namespace", namespace], deployment, is_parked)


class Watch:
    def __init__(self, kubectl: list[str], deployment: str, is_parked: bool) -> None:
        self._kubectl, self._name, self._is_parked = kubectl, deployment, is_parked

    def is_complete(self) -> bool:
        """False for a cluster that cannot be reached, which is for the Kubernetes provider to report or forget."""
        try:
            return self._look(attempts=1).is_complete(self._is_parked)
        except UserError:
            return False

    def wait(self, timeout_seconds: float, is_managed: bool) -> None:
        started, snapshot = time.monotonic(), self._look()
        # Their failures are an earlier attempt's, and the kubelet would wait up to five minutes before it tried again.
        if stuck := snapshot.backing_off():
            run_kubectl(self._kubectl, "delete", "pods", *stuck, "--wait=false", "--ignore-not-found")
            snapshot = self._look()
        since: dict[str, float] = {}
        reported = ""
        while not snapshot.is_complete(self._is_parked):
            now, faults = time.monotonic(), list(snapshot.faults(is_managed))
            since = {fault.subject: since.get(fault.subject, now) for fault in faults}
            for fault in faults:
                if now - since[fault.subject] >= fault.grace_seconds:
                    raise UserError(f"The rollout of {self._name} failed. {fault.text}")
            status = faults[0].text if faults else snapshot.progress()
            if now - started > timeout_seconds:
                raise UserError(
                    f"The rollout of {self._name} did not finish in {timeout_seconds:.0f} seconds. {status}\n"
                    "Run `pulumi up` to wait again, or raise rollout_timeout_seconds."
                )
            if status != reported and now - started > 60:
                print(f"{self._name}: {(reported := status)}", file=sys.stderr)
            time.sleep(POLL_SECONDS)
            snapshot = self._look()

    def _look(self, attempts: int = 10) -> Snapshot:
        retrying = tenacity.Retrying(
            stop=tenacity.stop_after_attempt(attempts), wait=tenacity.wait_fixed(POLL_SECONDS), reraise=True
        )
        listing = retrying(run_kubectl, self._kubectl, "get", "deployments,replicasets,pods,events", "--output=json")
        return Snapshot(self._name, json.loads(listing)["items"])

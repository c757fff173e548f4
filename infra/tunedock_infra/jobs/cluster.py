"""Jobs as the cluster sees them, through kubectl."""

import json
import subprocess
from collections.abc import Sequence
from typing import Any, NamedTuple

from tunedock.errors import UserError
from tunedock_infra.jobs.manifests import Manifest
from tunedock_infra.stack.site import JOB_LABEL, Site


class Status(NamedTuple):
    state: str
    """`waiting`, `running`, `failed`, or `stopped`, which includes a job that completed."""
    detail: str = ""

    @property
    def is_active(self) -> bool:
        return self.state in ("waiting", "running")


STOPPED = Status("stopped")


class JobCluster:
    def __init__(self, kubectl: Sequence[str], site: Site) -> None:
        self._command = [*kubectl, "--namespace", site.namespace]
        self._kinds = "jobs.batch" + ",rayjobs.ray.io" * site.ray

    def create(self, manifest: Manifest) -> None:
        self._run("create", "--filename=-", given=json.dumps(manifest))

    def delete(self, job: str) -> None:
        """Returns when its pods are gone."""
        self._run("delete", self._kinds, f"--selector={JOB_LABEL}={job}", "--cascade=foreground", "--timeout=10m")

    def statuses(self) -> dict[str, Status]:
        listing = self._run("get", f"pods,{self._kinds}", f"--selector={JOB_LABEL}", "--output=json")
        items: dict[str, list[Manifest]] = {}
        for item in json.loads(listing)["items"]:
            items.setdefault(item["metadata"]["labels"][JOB_LABEL], []).append(item)
        return {job: _status(each) for job, each in items.items()}

    def status(self, job: str) -> Status:
        return self.statuses().get(job, STOPPED)

    def _run(self, *arguments: str, given: str = "") -> str:
        # A connection that a sleeping laptop left behind would otherwise never end.
        limit = [] if arguments[0] == "delete" else ["--request-timeout=30s"]
        done = subprocess.run([*self._command, *arguments, *limit], input=given, capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"`kubectl {arguments[0]}` failed: {done.stderr.strip().removeprefix('error: ')}")
        return done.stdout


def _status(items: list[Manifest]) -> Status:
    # KubeRay makes a Job of its own, which only submits.
    owners = [item for kind in ("RayJob", "Job") for item in items if item["kind"] == kind]
    if not owners or "deletionTimestamp" in owners[0]["metadata"]:
        return STOPPED
    status: dict[str, Any] = owners[0].get("status", {})
    reached = {each["type"]: each for each in status.get("conditions", []) if each["status"] == "True"}
    reached[status.get("jobDeploymentStatus")] = status
    pods = [item for item in items if item["kind"] == "Pod"]
    if "Complete" in reached:
        return STOPPED
    if failure := reached.get("Failed"):
        return Status("failed", _cause(failure, pods))
    if pending := [pod["status"] for pod in pods if pod["status"]["phase"] == "Pending"]:
        return Status("waiting", _pending_reason(pending[0]))
    if any(pod["status"]["phase"] in ("Running", "Succeeded") for pod in pods):
        return Status("running")
    return Status("waiting", "for a pod")


def _cause(failure: Manifest, pods: list[Manifest]) -> str:
    if failure.get("reason") == "DeadlineExceeded":
        return "it reached the stack's training.max_hours"
    containers = [each for pod in pods for each in pod["status"].get("containerStatuses", [])]
    if any(each["state"].get("terminated", {}).get("reason") == "OOMKilled" for each in containers):
        return "it ran out of memory. Lower training.batch_size, or give the stack larger training nodes"
    if failure.get("reason") in ("PodFailurePolicy", "AppFailed"):
        return "its log ends with the cause"
    return str(failure.get("message", "")).partition("\n")[0]


def _pending_reason(pod_status: Manifest) -> str:
    for condition in pod_status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] != "True":
            return f"for a node ({condition.get('message', '')})"
    for container in pod_status.get("containerStatuses", []):
        if message := container["state"].get("waiting", {}).get("message"):
            return f"for its container ({message})"
    return "for its image and volume"

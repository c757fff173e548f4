"""What a namespace's objects say about one Deployment's rollout."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

Object = dict[str, Any]

_REVISION = "deployment.kubernetes.io/revision"
# tunedock's own refusals, which a restart would repeat.
_FINAL_EXIT_CODES = (1, 2)
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff")
_BAD_SPECIFICATION = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
# With the kubelet's backoff, each is about half a minute of attempts.
_PULL_ATTEMPTS, _MOUNT_ATTEMPTS = 3, 7
_SETTLING_SECONDS, _ROLE_PROPAGATION_SECONDS = 45, 600


class Fault(NamedTuple):
    subject: str
    """The same for as long as it is the same fault."""
    text: str
    grace_seconds: float = 0
    """How long it may last before the rollout has failed."""


class Snapshot:
    def __init__(self, name: str, objects: list[Object]) -> None:
        def of_kind(kind: str) -> list[Object]:
            return [each for each in objects if each["kind"] == kind]

        self._events, self._all_pods = of_kind("Event"), of_kind("Pod")
        self._deployment = next((each for each in of_kind("Deployment") if each["metadata"]["name"] == name), {})
        self._status = self._deployment.get("status", {})
        metadata = self._deployment.get("metadata", {})
        self._is_observed = self._status.get("observedGeneration", 0) >= metadata.get("generation", 1)
        newest = [
            each["metadata"]["uid"]
            for each in of_kind("ReplicaSet")
            if self._is_observed and _owner(each) == metadata["uid"] and _revision(each) == _revision(self._deployment)
        ]
        # A pod that is being deleted or was evicted gets a replacement, and says nothing about the release.
        self._unready = [
            pod
            for pod in self._all_pods
            if _owner(pod) in newest and not (_is_deleted(pod) or _is_ready(pod) or pod["status"]["phase"] == "Failed")
        ]

    def is_complete(self, is_parked: bool) -> bool:
        """An autoscaler parks and unparks its Deployment a little after the update that asks it to."""
        counts = {self._status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")}
        wanted = self._deployment.get("spec", {}).get("replicas")
        return self._is_observed and counts == {wanted} and (wanted == 0) == is_parked

    def backing_off(self) -> list[str]:
        stuck = [pod for pod in self._unready if _crash(pod) or _waiting(pod).get("reason") in _PULL_ERRORS]
        return [pod["metadata"]["name"] for pod in stuck]

    def progress(self) -> str:
        for pod in self._unready:
            if events := self._events_of(pod):
                return f"The last event of the pod {pod['metadata']['name']}: {events[-1]['message']}"
        return "Its pods are starting."

    def faults(self, is_managed: bool) -> Iterator[Fault]:
        """A managed cluster adds nodes by itself, and its roles take minutes to take effect."""
        if not self._deployment:
            yield Fault("deployment", "Its Deployment is gone. Run `pulumi up --refresh`.")
        if refusal := _condition(self._status, "ReplicaFailure", "True"):
            yield Fault("admission", f"The cluster refuses its pods: {refusal['message']}", _SETTLING_SECONDS)
        for pod in self._unready:
            if fault := _crash(pod) or self._cannot_start(pod, is_managed) or self._cannot_schedule(pod, is_managed):
                yield fault

    def _cannot_start(self, pod: Object, is_managed: bool) -> Fault | None:
        name, waiting, events = pod["metadata"]["name"], _waiting(pod), self._events_of(pod)
        if waiting.get("reason") in _BAD_SPECIFICATION:
            return Fault(name, f"The pod {name} cannot start: {waiting.get('message')}", _SETTLING_SECONDS)
        if waiting.get("reason") in _PULL_ERRORS:
            failures, most = [each for each in events if "Failed to pull" in each["message"]], _PULL_ATTEMPTS
        elif events and events[-1]["reason"] == "FailedMount":
            failures, most = [each for each in events if each["reason"] == "FailedMount"], _MOUNT_ATTEMPTS
        else:
            return None
        if sum(each.get("count") or 1 for each in failures) < most:
            return None
        message = failures[-1]["message"]
        lacks_role = is_managed and re.search(r"\b40[13]\b|AuthorizationFailed", message)
        return Fault(name, f"The pod {name} cannot start: {message}", _ROLE_PROPAGATION_SECONDS if lacks_role else 0)

    def _cannot_schedule(self, pod: Object, is_managed: bool) -> Fault | None:
        name, events = pod["metadata"]["name"], self._events_of(pod)
        unschedulable = _condition(pod["status"], "PodScheduled", "False")
        if not unschedulable:
            return None
        from_autoscaler = [each["message"] for each in events if each["reason"] != "FailedScheduling"]
        if from_autoscaler and "backoff after failed scale-up" in from_autoscaler[-1]:
            remedy = "The subscription has no quota for it, or the region no capacity. Run `tunedock doctor`."
            return Fault(name, f"No node could be added for the pod {name}. {remedy}", _SETTLING_SECONDS)
        # Another rollout frees its old pods' room once its new ones are ready.
        room_may_come = any(
            _is_deleted(each) or (each["spec"].get("nodeName") and not _is_ready(each)) for each in self._all_pods
        )
        if is_managed or from_autoscaler or room_may_come:
            return None
        remedy = "Add a node, lower the model's cpu, memory_gib or replicas, or set `rollout: replace`."
        return Fault(
            name, f"No node can take the pod {name}: {unschedulable.get('message')} {remedy}", _SETTLING_SECONDS
        )

    def _events_of(self, pod: Object) -> list[Object]:
        """The latest comes last."""
        events = [each for each in self._events if each["involvedObject"].get("uid") == pod["metadata"]["uid"]]
        said = [{"message": "", "reason": ""} | each for each in events]
        return sorted(said, key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "")


def _crash(pod: Object) -> Fault | None:
    name, container = pod["metadata"]["name"], _container(pod)
    ended = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated")
    if not ended:
        return None
    if ended.get("reason") == "OOMKilled":
        return Fault(name, f"The pod {name} ran out of memory. Raise the model's memory_gib, or lower its workers.")
    if ended["exitCode"] in _FINAL_EXIT_CODES or container["restartCount"] >= 2:
        log = ended.get("message", "").strip()
        return Fault(name, f"The pod {name} exited with status {ended['exitCode']}. Its log ends:\n{log}")
    return None


def _container(pod: Object) -> Object:
    return next((each for each in pod["status"].get("containerStatuses", []) if each["name"] == "model"), {})


def _waiting(pod: Object) -> Object:
    return dict(_container(pod).get("state", {}).get("waiting", {}))


def _condition(status: Object, kind: str, value: str) -> Object:
    return next((each for each in status.get("conditions", []) if (each["type"], each["status"]) == (kind, value)), {})


def _is_ready(pod: Object) -> bool:
    return bool(_condition(pod["status"], "Ready", "True"))


def _is_deleted(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _owner(item: Object) -> str | None:
    return next((str(each["uid"]) for each in item["metadata"].get("ownerReferences", [])), None)


def _revision(item: Object) -> object:
    return item["metadata"].get("annotations", {}).get(_REVISION)

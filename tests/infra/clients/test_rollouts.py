"""Which states of a rollout are failures. tests/cluster has those that a one-node cluster can bring about."""

import json
from types import SimpleNamespace

import pytest

from tests.support.loopback import write_program
from tunedock.errors import UserError
from tunedock_infra.clients.rollouts import watch
from tunedock_infra.clients.rollouts.diagnosis import Snapshot
from tunedock_infra.providers import RolloutProvider

PULLING = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
UNSCHEDULED = {"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available."}


def owned(kind, name, owner, revision="2"):
    annotations = {"deployment.kubernetes.io/revision": revision}
    metadata = {"name": name, "uid": name, "generation": 2, "annotations": annotations}
    return {"kind": kind, "metadata": metadata | {"ownerReferences": [{"uid": owner}]}}


def pod(container=None, conditions=(), owner="new", phase="Pending", **metadata):
    containers = [{"name": "model", "restartCount": 0} | container] if container else []
    status = {"phase": phase, "conditions": conditions, "containerStatuses": containers}
    made = owned("Pod", f"{owner}-pod", owner) | {"spec": {}, "status": status}
    return made | {"metadata": made["metadata"] | metadata}


def ended(code, reason="Error", restarts=0):
    return {"lastState": {"terminated": {"exitCode": code, "reason": reason}}, "restartCount": restarts}


def event(reason, message, count=1, at="2030-01-01T00:00:00Z"):
    about = {"kind": "Event", "involvedObject": {"uid": "new-pod"}}
    return about | {"reason": reason, "message": message, "count": count, "lastTimestamp": at}


def listing(*objects, **status):
    deployment = owned("Deployment", "model", "") | {"spec": {"replicas": 1}}
    deployment["status"] = {"observedGeneration": 2} | status
    sets = [owned("ReplicaSet", "new", "model"), owned("ReplicaSet", "old", "model", "1")]
    return [deployment, *sets, *objects]


def snapshot(*objects, **status):
    return Snapshot("model", listing(*objects, **status))


@pytest.mark.parametrize(
    ("objects", "is_managed", "grace"),
    [
        ([pod(ended(1))], True, 0),
        ([pod(ended(137, "OOMKilled"))], True, 0),
        ([pod(ended(137))], True, None),
        ([pod(ended(137, restarts=2))], True, 0),
        ([pod(ended(1), owner="old")], True, None),
        ([pod(ended(1), phase="Failed")], True, None),
        ([pod(ended(1), deletionTimestamp="now")], True, None),
        ([pod(ended(1), [{"type": "Ready", "status": "True"}])], True, None),
        ([pod(PULLING), event("Failed", "Failed to pull image: connection reset")], True, None),
        ([pod(PULLING), event("Failed", "Failed to pull image: not found", 3)], True, 0),
        ([pod(PULLING), event("Failed", "Failed to pull image: 401 Unauthorized", 3)], True, 600),
        ([pod(PULLING), event("Failed", "Failed to pull image: 401 Unauthorized", 3)], False, 0),
        ([pod(), event("FailedMount", "hostPath type check failed", 7)], False, 0),
        ([pod(), event("FailedMount", "Code=AuthorizationFailed", 7)], True, 600),
        ([pod(), event("Pulling", "Pulling image", at="2031"), event("FailedMount", "refused", 7)], False, None),
        ([pod(None, [UNSCHEDULED])], False, 45),
        ([pod(None, [UNSCHEDULED])], True, None),
        ([pod(None, [UNSCHEDULED]), event("TriggeredScaleUp", "pod triggered scale-up")], False, None),
        ([pod(None, [UNSCHEDULED]), pod(owner="old", deletionTimestamp="now")], False, None),
        ([pod(None, [UNSCHEDULED]), event("NotTriggerScaleUp", "1 max node group size reached")], True, None),
        ([pod(None, [UNSCHEDULED]), event("NotTriggerScaleUp", "1 in backoff after failed scale-up")], True, 45),
    ],
)
def test_only_what_waiting_will_not_mend_is_a_fault(objects, is_managed, grace):
    assert [fault.grace_seconds for fault in snapshot(*objects).faults(is_managed)] == [grace] * (grace is not None)


def test_a_rollout_is_complete_once_only_new_and_available_pods_are_left():
    done = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
    assert snapshot(**done).is_complete(is_parked=False) and not snapshot(**done).is_complete(is_parked=True)
    for change in ({"observedGeneration": 1}, {"replicas": 2}, {"updatedReplicas": 0}, {"availableReplicas": 0}):
        assert not snapshot(**done | change).is_complete(is_parked=False)


def test_a_deleted_deployment_is_a_fault():
    gone = Snapshot("model", [owned("ReplicaSet", "new", "model")])
    assert not gone.is_complete(is_parked=True) and "is gone" in next(gone.faults(False)).text


@pytest.fixture
def wait(monkeypatch):
    """Waits on a cluster that shows each listing in turn and stays at the last, with a clock that only sleep moves."""
    clock = SimpleNamespace(now=0, deleted=[])
    clock.monotonic, clock.sleep = lambda: clock.now, lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(watch, "time", clock)

    def run(*listings):
        queue = list(listings)

        def kubectl(_command, verb, *arguments):
            if verb == "delete":
                return clock.deleted.append(arguments[1])
            return json.dumps({"items": queue.pop(0) if queue[1:] else queue[0]})

        monkeypatch.setattr(watch, "run_kubectl", kubectl)
        try:
            watch.Watch([], "model", is_parked=False).wait(600, is_managed=False)
        except UserError as error:
            return str(error), clock
        return None, clock

    return run


def test_a_pod_that_fits_no_node_ends_the_wait_within_a_minute(wait):
    message, clock = wait(listing(pod(None, [UNSCHEDULED])))
    assert "No node can take the pod new-pod: 0/1 nodes" in message and 45 <= clock.now < 60


def test_a_slow_pod_gets_the_whole_timeout(wait):
    message, clock = wait(listing(pod(), event("Pulling", "Pulling image")))
    assert "did not finish in 600 seconds" in message and "Pulling image" in message and clock.now > 600


def test_an_earlier_attempts_crash_is_tried_afresh(wait):
    done = listing(replicas=1, updatedReplicas=1, availableReplicas=1)
    message, clock = wait(listing(pod(ended(1))), listing(pod()), done)
    assert (message, clock.deleted) == (None, ["new-pod"])


def test_a_cluster_that_is_gone_does_not_fail_a_refresh(tmp_path, monkeypatch):
    write_program(tmp_path / "kubectl", "exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    state = {"kubectl_options": [], "namespace": "a", "deployment": "b", "is_parked": False, "complete": True}
    assert RolloutProvider().read("id", state).outs["complete"] is False

"""Which states of a rollout are failures. tests/cluster has those that a one-node cluster can bring about."""

import pytest

from tunedock_infra.clients.rollouts.diagnosis import Snapshot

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


def snapshot(*objects, **status):
    deployment = owned("Deployment", "model", "") | {"spec": {"replicas": 1}}
    deployment["status"] = {"observedGeneration": 2} | status
    sets = [owned("ReplicaSet", "new", "model"), owned("ReplicaSet", "old", "model", "1")]
    return Snapshot("model", [deployment, *sets, *objects])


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
    assert snapshot(**done).is_complete
    for change in ({"observedGeneration": 1}, {"replicas": 2}, {"updatedReplicas": 0}, {"availableReplicas": 0}):
        assert not snapshot(**done | change).is_complete


def test_a_deleted_deployment_is_a_fault():
    gone = Snapshot("model", [owned("ReplicaSet", "new", "model")])
    assert not gone.is_complete and "is gone" in next(gone.faults(False)).text

"""A job as a Kubernetes Job, or on several nodes as a KubeRay RayJob."""

import math
from typing import Any, NamedTuple

from tunedock.errors import UserError
from tunedock.recipe import Recipe
from tunedock_infra.jobs.bundle import MOUNT, SCRIPT, Command
from tunedock_infra.kubernetes.cluster import GPU, tolerations
from tunedock_infra.stack.site import HUB_SECRET, JOB_LABEL, Nodes, Site

Manifest = dict[str, Any]
_RETRIES = 3
_CONFINED = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}


class Demand(NamedTuple):
    pods: int
    gpus: int
    processes: int
    """With `gpus`, in each pod."""


def demand_of(recipe: Recipe, command: Command, site: Site) -> Demand:
    """Refuses a recipe that would wait for ever, or fail only after a node had been paid for."""
    strategy, devices, gpus = recipe.training.strategy, recipe.training.devices, site.nodes.gpus
    setting = recipe.training.extra
    if setting and not getattr(site, setting):
        raise UserError(f"training.strategy {strategy} needs the stack's `training.{setting}: true`. Set it.")
    if strategy == "ray":
        return _demand_on_ray(devices, site.nodes)
    if strategy == "single":
        key, processes = "search.parallel", recipe.search.parallel if command == "tune" else 1
    else:
        key, processes = "training.devices", devices or gpus or 2
    if processes > gpus > 0:
        raise UserError(
            f"{key} is {processes}, and each of the stack's training nodes has {gpus} GPUs. "
            "Lower it, or train on several nodes with `strategy: ray`."
        )
    return Demand(1, processes if gpus else 0, processes)


def _demand_on_ray(devices: int | None, nodes: Nodes) -> Demand:
    if devices is None:
        raise UserError("On a stack, training.devices decides how many nodes Ray gets. Set it.")
    pods = math.ceil(devices / (nodes.gpus or 1))
    if nodes.most is not None and pods > nodes.most:
        raise UserError(
            f"training.devices is {devices}, which takes {pods} nodes, and the training pool has at most "
            f"{nodes.most}. Lower it, or raise the pool's max_nodes."
        )
    each = math.ceil(devices / pods)
    return Demand(pods, each if nodes.gpus else 0, each)


def job_manifest(job: str, site: Site, demand: Demand, user: int) -> Manifest:
    pod = _training_pod(job, site, demand, user)
    pod["spec"]["containers"][0]["command"] = ["bash", f"{MOUNT}/{SCRIPT}"]
    pod["spec"]["restartPolicy"] = "Never"
    rules = [
        # However often a spot node is taken back, that is no failure.
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        # These are tunedock's own errors, which a retry would repeat.
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [1, 2]}},
    ]
    spec = {
        "template": pod,
        "podFailurePolicy": {"rules": rules},
        # The run's lock does not reach across nodes, so a new pod starts only when the old one is gone.
        "podReplacementPolicy": "Failed",
    }
    return _object("batch/v1", "Job", job, site, spec)


def ray_manifest(job: str, site: Site, demand: Demand, user: int) -> Manifest:
    """The head trains too. It also runs the driver, which needs as much memory as a worker does."""
    node = {
        "template": _training_pod(job, site, demand, user),
        "rayStartParams": {
            "num-cpus": str(max(demand.processes, int(_share(site, demand) * site.nodes.cores))),
            "num-gpus": str(demand.gpus),
        },
    }
    count = demand.pods - 1
    workers = {"groupName": "workers", "replicas": count, "minReplicas": count, "maxReplicas": count, **node}
    submitter = _pod(job, site, user, {"resources": {"requests": {"cpu": "50m", "memory": "256Mi"}}})
    submitter["spec"]["restartPolicy"] = "Never"
    spec = {
        "entrypoint": f"bash {MOUNT}/{SCRIPT}",
        "rayClusterSpec": {"headGroupSpec": node, "workerGroupSpecs": [workers] if count else []},
        "submitterPodTemplate": submitter,
        "shutdownAfterJobFinishes": True,
    }
    return _object("ray.io/v1", "RayJob", job, site, spec)


def _object(version: str, kind: str, job: str, site: Site, spec: Manifest) -> Manifest:
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": job, "namespace": site.namespace, "labels": {JOB_LABEL: job}},
        "spec": spec | {"backoffLimit": _RETRIES, "activeDeadlineSeconds": round(site.max_hours * 3600)},
    }


def _share(site: Site, demand: Demand) -> float:
    """The fraction of a node's cores and memory that a pod gets, which is its fraction of the GPUs."""
    return demand.gpus / site.nodes.gpus if site.nodes.gpus else 1


def _training_pod(job: str, site: Site, demand: Demand, user: int) -> Manifest:
    cores, memory_gib = (_share(site, demand) * each for each in (site.nodes.cores, site.nodes.memory_gib))
    limits = {"memory": f"{int(memory_gib * 1024)}Mi"} | ({GPU: str(demand.gpus)} if demand.gpus else {})
    variables = {"OMP_NUM_THREADS": str(max(1, int(cores / demand.processes)))} | site.environment
    container = {
        # Kubernetes would read $(NAME) in a value as a reference.
        "env": [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()],
        "envFrom": [{"secretRef": {"name": HUB_SECRET, "optional": True}}],
        "resources": {"requests": limits | {"cpu": f"{int(cores * 1000)}m"}, "limits": limits},
    }
    pod = _pod(job, site, user, container)
    pod["spec"]["containers"][0]["volumeMounts"] += [
        {"name": "job", "mountPath": MOUNT, "subPath": job},
        {"name": "shared-memory", "mountPath": "/dev/shm"},
    ]
    pod["spec"]["volumes"] += [
        {"name": "job", "persistentVolumeClaim": {"claimName": site.claim}},
        {"name": "shared-memory", "emptyDir": {"medium": "Memory"}},
    ]
    return pod


def _pod(job: str, site: Site, user: int, container: Manifest) -> Manifest:
    common = {"name": "training", "image": site.image, "securityContext": _CONFINED}
    return {
        "metadata": {
            "labels": {JOB_LABEL: job},
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        },
        "spec": {
            "containers": [common | {"volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}]} | container],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
            "nodeSelector": site.nodes.labels,
            "tolerations": tolerations(site.nodes.taints),
            "securityContext": {"runAsNonRoot": True, "runAsUser": user, "runAsGroup": user}
            | {"seccompProfile": {"type": "RuntimeDefault"}},
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            # A run is safe to kill at any moment.
            "terminationGracePeriodSeconds": 1,
        },
    }

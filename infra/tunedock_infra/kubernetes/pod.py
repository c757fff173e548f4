"""A model's pod. Its arguments are the registration: every replica verifies and loads that digest as it starts."""

import pulumi
from pulumi_kubernetes.core import v1

from tunedock_infra.kubernetes import sizing
from tunedock_infra.kubernetes.namespace import KEYS_ENTRY, ServingNamespace
from tunedock_infra.settings import Model
from tunedock_infra.stores.base import stored_name

STORE_MOUNT = "/store"
KEYS_MOUNT = "/keys"
PORT = 8080
METRICS_PORT = 9090
GPU = "nvidia.com/gpu"
_USER = 10001
_DRAIN_SECONDS = 5


def serve_arguments(model: Model) -> list[str]:
    options = {
        "digest": model.release.digest,
        "name": model.name,
        "host": "0.0.0.0",
        "port": PORT,
        "metrics-port": METRICS_PORT,
        "keys-file": f"{KEYS_MOUNT}/{KEYS_ENTRY}",
        "workers": model.config.workers,
        "threads": sizing.threads_per_worker(model),
        "batch-size": model.config.batch_size,
        "batch-delay-ms": model.config.batch_delay_ms,
        "drain-seconds": _DRAIN_SECONDS,
    }
    archive = f"{STORE_MOUNT}/{stored_name(model.release.digest)}"
    return ["serve", archive, *(f"--{name}={value}" for name, value in options.items())]


def pod_spec(model: Model, image: pulumi.Input[str], namespace: ServingNamespace) -> v1.PodSpecArgsDict:
    return {
        "containers": [_container(model, image)],
        "volumes": [
            {"name": "store", "persistent_volume_claim": {"claim_name": namespace.claim_name, "read_only": True}},
            {"name": "keys", "secret": {"secret_name": namespace.secret_name}},
            {"name": "scratch", "empty_dir": {}},
        ],
        "tolerations": [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}] if model.config.gpu else [],
        "security_context": {
            "run_as_non_root": True,
            "run_as_user": _USER,
            "run_as_group": _USER,
            "seccomp_profile": {"type": "RuntimeDefault"},
        },
        "automount_service_account_token": False,
        "enable_service_links": False,
        "termination_grace_period_seconds": 120,
    }


def _container(model: Model, image: pulumi.Input[str]) -> v1.ContainerArgsDict:
    # There is no CPU limit: the thread count already bounds the pod, and throttling would only add latency.
    limits = {"memory": f"{sizing.memory_mib(model)}Mi"} | ({GPU: "1"} if model.config.gpu else {})
    requests = {"cpu": f"{round(sizing.cores(model) * 1000)}m", "ephemeral-storage": f"{sizing.disk_mib(model)}Mi"}
    return {
        "name": "model",
        "image": image,
        "args": serve_arguments(model),
        "ports": [{"name": "http", "container_port": PORT}, {"name": "metrics", "container_port": METRICS_PORT}],
        "resources": {"requests": limits | requests, "limits": limits},
        "volume_mounts": [
            {"name": "store", "mount_path": STORE_MOUNT, "read_only": True},
            {"name": "keys", "mount_path": KEYS_MOUNT, "read_only": True},
            {"name": "scratch", "mount_path": "/tmp"},
        ],
        # The gateway listens only once the archive is verified, which for a large one takes minutes.
        "startup_probe": _probe("/healthz", period=2, failures=900),
        "readiness_probe": _probe("/readyz", period=2, failures=2),
        "liveness_probe": _probe("/healthz", period=10, failures=6),
        # This is how the cause of a failed start reaches the output of `pulumi up`.
        "termination_message_policy": "FallbackToLogsOnError",
        "security_context": {
            "allow_privilege_escalation": False,
            "read_only_root_filesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _probe(path: str, period: int, failures: int) -> v1.ProbeArgsDict:
    return {
        "http_get": {"path": path, "port": "http"},
        "period_seconds": period,
        "timeout_seconds": 5,
        "failure_threshold": failures,
    }

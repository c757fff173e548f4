"""A model's pod. Its arguments name the archive: every replica verifies and loads that digest as it starts."""

from typing import NamedTuple

import pulumi
from pulumi_kubernetes.core import v1

from tunedock_infra.kubernetes.cluster import GPU, Placement, labels, tolerations
from tunedock_infra.kubernetes.namespace import KEYS_ENTRY
from tunedock_infra.workload import sizing, startup
from tunedock_infra.workload.model import Model
from tunedock_infra.workload.serve_command import PORT, serve_arguments

USER = 10001
_PORTS = {"http": PORT, "https": 8443, "metrics": 9090}
_WRITABLE = {"tmp": "/tmp", "shm": "/dev/shm"}


class Wiring(NamedTuple):
    """The other objects that a pod refers to."""

    claim: pulumi.Input[str]
    keys_secret: pulumi.Input[str]
    tls_secret: pulumi.Input[str] | None = None
    canary_address: pulumi.Input[str] | None = None


def pod_template(model: Model, placement: Placement, wiring: Wiring) -> v1.PodTemplateSpecArgsDict:
    volumes: list[v1.VolumeArgsDict] = [
        {"name": "store", "persistent_volume_claim": {"claim_name": wiring.claim, "read_only": True}},
        {"name": "keys", "secret": {"secret_name": wiring.keys_secret}},
        {"name": "tmp", "empty_dir": {}},
    ]
    if wiring.tls_secret is not None:
        volumes.append({"name": "tls", "secret": {"secret_name": wiring.tls_secret}})
    if shared_mib := sizing.shared_memory_mib(model):
        volumes.append({"name": "shm", "empty_dir": {"medium": "Memory", "size_limit": f"{shared_mib}Mi"}})
    return {
        "metadata": {"labels": labels(model)},
        "spec": {
            "containers": [_container(model, placement.image, wiring, [str(each["name"]) for each in volumes])],
            "volumes": volumes,
            "node_selector": placement.node_labels or None,
            "tolerations": tolerations(placement.taints) or None,
            "topology_spread_constraints": [
                {
                    "topology_key": key,
                    "max_skew": 1,
                    "when_unsatisfiable": "ScheduleAnyway",
                    "label_selector": {"match_labels": labels(model)},
                    "match_label_keys": ["pod-template-hash"],
                }
                for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
            ],
            "security_context": {
                "run_as_non_root": True,
                "run_as_user": USER,
                "run_as_group": USER,
                "seccomp_profile": {"type": "RuntimeDefault"},
            },
            "automount_service_account_token": False,
            "enable_service_links": False,
            "termination_grace_period_seconds": 120,
        },
    }


def _arguments(model: Model, wiring: Wiring) -> list[pulumi.Input[str]]:
    options: dict[str, object] = {"metrics-port": _PORTS["metrics"], "keys-file": f"/keys/{KEYS_ENTRY}"}
    if wiring.tls_secret is not None:
        options |= {"tls-port": _PORTS["https"], "tls-certificate": "/tls/tls.crt", "tls-key": "/tls/tls.key"}
    if model.config.canary and wiring.canary_address is not None:
        url = pulumi.Output.concat("http://", wiring.canary_address)
        options |= {"canary-url": url, "canary-percent": model.config.canary.percent}
    flags = [pulumi.Output.format("--{}={}", name, value) for name, value in options.items()]
    return [*serve_arguments(model, "/store/"), *flags]


def _container(model: Model, image: pulumi.Input[str], wiring: Wiring, volumes: list[str]) -> v1.ContainerArgsDict:
    # There is no CPU limit: the thread count already bounds the pod, and throttling would only add latency.
    limits = {"memory": f"{sizing.memory_mib(model)}Mi"} | ({GPU: str(model.gpus)} if model.gpus else {})
    requests = {"cpu": f"{round(sizing.cores(model) * 1000)}m", "ephemeral-storage": f"{sizing.disk_mib(model)}Mi"}
    return {
        "name": "model",
        "image": image,
        "args": _arguments(model, wiring),
        "ports": [{"name": name, "container_port": port} for name, port in _PORTS.items()],
        "resources": {"requests": limits | requests, "limits": limits},
        "volume_mounts": [
            {"name": name, "mount_path": _WRITABLE.get(name, f"/{name}"), "read_only": name not in _WRITABLE}
            for name in volumes
        ],
        # The gateway listens only once the archive is verified, which for a large one takes minutes.
        "startup_probe": _probe("/healthz", period=2, failures=startup.unpack_seconds(model) // 2),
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

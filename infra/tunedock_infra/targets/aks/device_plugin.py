"""NVIDIA's device plugin, without which a node offers no `nvidia.com/gpu`. Each GPU pool has its own."""

import json

import pulumi
import pulumi_kubernetes as k8s

from tunedock_infra.kubernetes.cluster import GPU, tolerations
from tunedock_infra.stack.config.azure import Pool
from tunedock_infra.targets.aks.pools import pool_labels, pool_taints

_IMAGE = "nvcr.io/nvidia/k8s-device-plugin:v0.20.0"
_SOCKETS = "/var/lib/kubelet/device-plugins"


def device_plugin(pool_name: str, pool: Pool, opts: pulumi.ResourceOptions) -> k8s.apps.v1.DaemonSet:
    name = f"nvidia-device-plugin-{pool_name}"
    sharing = {"sharing": {"timeSlicing": {"resources": [{"name": GPU, "replicas": pool.time_slices}]}}}
    # The plugin reads this once. A changed ConfigMap gets a new name, which restarts it.
    config = k8s.core.v1.ConfigMap(
        name,
        metadata={"namespace": "kube-system"},
        data={"config.yaml": json.dumps({"version": "v1", **(sharing if pool.time_slices > 1 else {})})},
        immutable=True,
        opts=opts,
    )
    labels = {"app.kubernetes.io/name": name}
    container: k8s.core.v1.ContainerArgsDict = {
        "name": "plugin",
        "image": _IMAGE,
        "env": [{"name": "CONFIG_FILE", "value": "/config/config.yaml"}],
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        "security_context": {"allow_privilege_escalation": False, "capabilities": {"drop": ["ALL"]}},
        "volume_mounts": [{"name": "sockets", "mount_path": _SOCKETS}, {"name": "config", "mount_path": "/config"}],
    }
    return k8s.apps.v1.DaemonSet(
        name,
        metadata={"name": name, "namespace": "kube-system"},
        spec={
            "selector": {"match_labels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "containers": [container],
                    "volumes": [
                        {"name": "sockets", "host_path": {"path": _SOCKETS}},
                        {"name": "config", "config_map": {"name": config.metadata.name}},
                    ],
                    "node_selector": pool_labels(pool_name),
                    "tolerations": tolerations(list(pool_taints(pool))),
                    "priority_class_name": "system-node-critical",
                    "automount_service_account_token": False,
                },
            },
        },
        opts=opts,
    )

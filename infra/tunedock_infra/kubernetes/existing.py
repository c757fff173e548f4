"""The `kubernetes` target: a cluster that the team already has."""

import shlex
from pathlib import Path

import pulumi_kubernetes as k8s

from tunedock_infra.config import KubernetesTarget
from tunedock_infra.kubernetes.cluster import Cluster


def existing_cluster(target: KubernetesTarget) -> Cluster:
    kubeconfig = target.kubeconfig and str(Path(target.kubeconfig).expanduser())
    provider = k8s.Provider(
        "cluster",
        context=target.context,
        kubeconfig=kubeconfig,
        # Without it, any change to the kubeconfig counts as a new cluster, and replaces everything.
        cluster_identifier=target.context,
    )
    path = target.store_on_nodes or str(target.store.expanduser().resolve())
    return Cluster(
        provider=provider,
        image=target.image,
        store=target.store.as_posix(),
        volume_source={"host_path": {"path": path, "type": "Directory"}},
        kubectl=shlex.join(
            ["kubectl", *(["--kubeconfig", kubeconfig] if kubeconfig else []), "--context", target.context]
        ),
    )

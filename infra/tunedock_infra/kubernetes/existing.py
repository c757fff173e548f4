"""The `kubernetes` target: a cluster that the team already has."""

from pathlib import Path

import pulumi_kubernetes as k8s

from tunedock_infra.config import KubernetesTarget
from tunedock_infra.kubernetes.cluster import GPU, Cluster, LoadBalancer, Placement
from tunedock_infra.settings import Settings


def existing_cluster(target: KubernetesTarget, settings: Settings) -> Cluster:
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
        store=target.store.as_posix(),
        volume_source={"host_path": {"path": path, "type": "Directory"}},
        placements={
            model.workload: Placement(target.image, taints=[GPU] if model.config.gpu else [])
            for model in settings.workloads
        },
        load_balancers={
            model.name: LoadBalancer(target.internal_annotations if model.config.exposure == "internal" else {})
            for model in settings.models
            if model.config.exposure != "private"
        },
        metrics_namespace=target.metrics_namespace,
        kubectl_options=[*(["--kubeconfig", kubeconfig] if kubeconfig else []), "--context", target.context],
    )

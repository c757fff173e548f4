"""Describes an existing cluster from its kubeconfig context and the folders that its nodes see."""

from pathlib import Path

import pulumi_kubernetes as k8s

from tunedock_infra.kubernetes.cluster import GPU, Cluster, LoadBalancer, Placement, TrainingPlace
from tunedock_infra.stack.config.existing import KubernetesTarget
from tunedock_infra.stack.config.training import TrainingConfig
from tunedock_infra.stack.site import Nodes
from tunedock_infra.workload.settings import Settings


def existing_cluster(target: KubernetesTarget, settings: Settings) -> Cluster:
    kubeconfig = target.kubeconfig and str(Path(target.kubeconfig).expanduser())
    provider = k8s.Provider(
        "cluster",
        context=target.context,
        kubeconfig=kubeconfig,
        # Without it, any change to the kubeconfig counts as a new cluster, and replaces everything.
        cluster_identifier=target.context,
    )
    return Cluster(
        provider=provider,
        store=target.store.as_posix(),
        volume_source=_host_folder(target.store, target.store_on_nodes),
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
        training=_training_place(settings.config.training) if settings.config.training else None,
    )


def _training_place(config: TrainingConfig) -> TrainingPlace:
    assert config.store and config.image
    nodes = Nodes(
        labels=config.node_labels,
        taints=[GPU] if config.gpus else [],
        gpus=config.gpus,
        cores=config.cpu,
        memory_gib=config.memory_gib,
    )
    volume_source = _host_folder(config.store, config.store_on_nodes)
    return TrainingPlace(config.store.as_posix(), volume_source, config.image, nodes)


def _host_folder(folder: Path, on_nodes: str | None) -> k8s.core.v1.PersistentVolumeSpecArgsDict:
    return {"host_path": {"path": on_nodes or str(folder.expanduser().resolve()), "type": "Directory"}}

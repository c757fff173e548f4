"""Wires Azure's components into the cluster that the models are served on."""

import hashlib

import pulumi

from tunedock_infra.azure.container_registry import Registry
from tunedock_infra.azure.firewall import firewall
from tunedock_infra.azure.scope import Scope
from tunedock_infra.kubernetes.cluster import Cluster, LoadBalancer, Placement, TrainingPlace
from tunedock_infra.stack.config.azure import AzureTarget, Pool
from tunedock_infra.stack.site import Nodes
from tunedock_infra.targets.aks.capacity import usable
from tunedock_infra.targets.aks.cost import describe_cost
from tunedock_infra.targets.aks.device_plugin import device_plugin
from tunedock_infra.targets.aks.managed_cluster import Aks
from tunedock_infra.targets.aks.monitoring import Monitoring
from tunedock_infra.targets.aks.network import Network
from tunedock_infra.targets.aks.pools import node_pool, pool_labels, pool_taints
from tunedock_infra.targets.aks.storage import FileStore, TrainingStore
from tunedock_infra.workload.model import Model
from tunedock_infra.workload.settings import Settings

_ANNOTATION = "service.beta.kubernetes.io/azure-"


def azure_cluster(target: AzureTarget, settings: Settings) -> Cluster:
    pulumi.log.info(describe_cost(target, settings.workloads))
    scope = Scope(target, settings.slug, settings.stack)
    network = Network(scope)
    aks = Aks(scope, network)
    store = FileStore(scope, network)
    registry = Registry(scope, settings.flavors)
    pull = registry.grant_pull(aks.kubelet)
    watched = [model.name for model in settings.models if not model.is_parked]
    monitoring = Monitoring(scope, aks, watched) if target.monitoring else None
    if settings.config.registry:
        # Its part of Azure's SDK takes seconds to import.
        from tunedock_infra.azure.model_registry import ModelRegistry
        from tunedock_infra.azure.workspace import Workspace

        workspace = Workspace(scope, settings.config.existing_workspace, firewall(target))
        ModelRegistry(workspace, settings.workloads, settings.config.source_store, store.url)

    pools: dict[str, list[pulumi.Resource]] = {name: [] for name in target.all_pools}
    for name, pool in target.pools.items():
        pools[name].append(node_pool(name, scope, aks.name, network.subnet.id, aks.guarded))
        if pool.machine.gpus:
            pools[name].append(device_plugin(name, pool, pulumi.ResourceOptions(parent=aks, provider=aks.provider)))

    def place(model: Model) -> Placement:
        pool, flavor = str(model.config.pool), model.flavor
        taints = list(pool_taints(target.all_pools[pool]))
        needs = [*pools[pool], *registry.builds[flavor], pull]
        return Placement(registry.images[flavor], pool_labels(pool), taints, needs)

    pulumi.export("resource_group", scope.group)
    pulumi.export("cluster", aks.name)
    pulumi.export("network_id", network.network.id)
    pulumi.export("registry", registry.server)
    storage_class, volume_source = store.attach(aks)
    training = None
    if (jobs := settings.config.jobs) and target.training_pool:
        nodes = _training_nodes(target.training_pool, target.pools[target.training_pool])
        image = jobs.image or registry.build_training_image("gpu" if nodes.gpus else "cpu", jobs.extras)
        share = TrainingStore(scope, network)
        share_class, share_source = share.attach(aks)
        training = TrainingPlace(share.url, share_source, image, nodes, share_class)
    return Cluster(
        provider=aks.provider,
        store=store.url,
        volume_source=volume_source,
        storage_class=storage_class,
        placements={model.workload: place(model) for model in settings.workloads},
        load_balancers={
            model.name: _load_balancer(model, aks, target.location)
            for model in settings.models
            if model.config.exposure != "private"
        },
        metrics_namespace="kube-system",
        kubeconfig=aks.kubeconfig,
        is_managed=True,
        prometheus=monitoring.prometheus if monitoring else None,
        training=training,
    )


def _training_nodes(name: str, pool: Pool) -> Nodes:
    cores, memory_gib = usable(name, pool)
    return Nodes(
        labels=pool_labels(name),
        taints=list(pool_taints(pool)),
        gpus=pool.machine.gpus,
        cores=cores,
        # The rest is for the pod that submits a job to Ray.
        memory_gib=round(memory_gib - 0.25, 2),
        most=pool.max_nodes,
    )


def _load_balancer(model: Model, aks: Aks, location: str) -> LoadBalancer:
    annotations: dict[str, pulumi.Input[str]] = {}
    if model.config.source_ranges:
        # Azure's default rules would still let in the whole virtual network.
        annotations[f"{_ANNOTATION}deny-all-except-load-balancer-source-ranges"] = "true"
    if model.config.exposure == "internal":
        return LoadBalancer(annotations | {f"{_ANNOTATION}load-balancer-internal": "true"})
    # A label has to be unique in its region.
    label = aks.cluster.id.apply(lambda path: f"{model.name}-{hashlib.sha256(path.lower().encode()).hexdigest()[:10]}")
    hostname = pulumi.Output.concat(label, f".{location}.cloudapp.azure.com")
    return LoadBalancer(annotations | {f"{_ANNOTATION}dns-label-name": label}, hostname)

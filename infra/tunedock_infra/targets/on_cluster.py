"""What the targets with a Kubernetes cluster put on it: the models, and a place to train."""

from collections.abc import Callable

import pulumi

from tunedock_infra.jobs.namespace import TrainingNamespace
from tunedock_infra.kubernetes.access import export_access
from tunedock_infra.kubernetes.cluster import Cluster
from tunedock_infra.kubernetes.model import ServedModel
from tunedock_infra.kubernetes.namespace import ServingNamespace
from tunedock_infra.resources import ApiKey, Authority
from tunedock_infra.stack.certificates import KeyPair
from tunedock_infra.stack.secrets import read_api_keys, read_certificate, read_hub_token
from tunedock_infra.workload.archives import Archives
from tunedock_infra.workload.settings import Settings


def serve_on_cluster(settings: Settings, make_cluster: Callable[[], Cluster]) -> None:
    """The secrets are checked before `make_cluster` registers any resource."""
    keys, certificate, hub_token = read_api_keys(), read_certificate(), read_hub_token()
    cluster = make_cluster()
    for model in settings.workloads:
        if model.config.rollout == "replace" and model.config.replicas == 1:
            pulumi.log.info(f"{model.key} has `rollout: replace`, so a change takes it down until its new pod answers.")

    if keys is None:
        keys = pulumi.Output.secret(ApiKey("api-key").key.apply(lambda key: [key]))
    tls: KeyPair | Authority | None = certificate
    if tls is None and cluster.load_balancers:
        tls = Authority("authority")
        pulumi.export("ca_certificate", tls.certificate)

    namespace = ServingNamespace(settings.namespace, cluster, keys)
    archives = Archives(cluster.store, settings.config.source_store)
    served = {model.name: ServedModel(model, cluster, namespace, archives, tls) for model in settings.models}

    pulumi.export("api_key", keys[0])
    pulumi.export("urls", {name: model.url for name, model in served.items()})
    export_access(settings, cluster)
    if (jobs := settings.config.jobs) and cluster.training:
        # A default namespace never contains `--`, so this cannot be another stack's.
        name = f"{settings.namespace}--training"
        pulumi.export("training", TrainingNamespace(name, jobs, cluster.training, cluster.provider, hub_token).site)

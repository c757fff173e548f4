"""The Pulumi program: it only wires the parts together."""

import pulumi

from tunedock.errors import UserError
from tunedock_infra.certificates import KeyPair
from tunedock_infra.kubernetes.cluster import Cluster
from tunedock_infra.kubernetes.existing import existing_cluster
from tunedock_infra.kubernetes.model import ServedModel
from tunedock_infra.kubernetes.namespace import ServingNamespace
from tunedock_infra.kubernetes.training import TrainingNamespace
from tunedock_infra.outputs import export_access
from tunedock_infra.resources import ApiKey, Archives, Authority
from tunedock_infra.settings import Settings, read_api_keys, read_certificate, read_hub_token, read_settings


def main() -> None:
    try:
        settings = read_settings()
        if settings.config.azureml:
            # Azure's SDK takes seconds to import, so each target loads only its own part.
            from tunedock_infra.azureml.target import serve_on_endpoints

            serve_on_endpoints(settings.config.azureml, settings)
        else:
            _serve_on_cluster(settings)
    except UserError as error:
        raise pulumi.RunError(str(error)) from None


def _serve_on_cluster(settings: Settings) -> None:
    keys, certificate, hub_token = read_api_keys(), read_certificate(), read_hub_token()
    cluster = _cluster(settings)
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
        # No stack's own namespace gets two hyphens together from its name.
        name = f"{settings.namespace}--training"
        pulumi.export("training", TrainingNamespace(name, jobs, cluster.training, cluster.provider, hub_token).site)


def _cluster(settings: Settings) -> Cluster:
    if settings.config.kubernetes:
        return existing_cluster(settings.config.kubernetes, settings)
    from tunedock_infra.azure.target import azure_cluster

    assert settings.config.azure
    return azure_cluster(settings.config.azure, settings)

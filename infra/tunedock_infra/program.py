"""The Pulumi program: it only wires the parts together."""

from functools import partial

import pulumi

from tunedock.errors import UserError
from tunedock_infra.kubernetes.existing import existing_cluster
from tunedock_infra.kubernetes.model import ServedModel
from tunedock_infra.kubernetes.namespace import ServingNamespace
from tunedock_infra.outputs import try_command
from tunedock_infra.resources import ApiKey
from tunedock_infra.settings import read_api_keys, read_settings


def main() -> None:
    try:
        settings, keys = read_settings(), read_api_keys()
    except UserError as error:
        raise pulumi.RunError(str(error)) from None
    if keys is None:
        keys = pulumi.Output.secret(ApiKey("api-key").key.apply(lambda key: [key]))

    cluster = existing_cluster(settings.config.kubernetes)
    namespace = ServingNamespace(settings.namespace, cluster, keys)
    served = {model.name: ServedModel(model, cluster, namespace) for model in settings.models}

    command = partial(try_command, stack=settings.stack, namespace=settings.namespace)
    kubectl = pulumi.Output.from_input(cluster.kubectl)
    pulumi.export("namespace", namespace.name)
    pulumi.export("api_key", keys[0])
    pulumi.export("urls", {name: model.url for name, model in served.items()})
    pulumi.export("commands", {name: kubectl.apply(partial(command, model=name)) for name in served})

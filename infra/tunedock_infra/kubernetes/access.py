"""The outputs that say how to reach the models on a cluster."""

import json
import shlex
from collections.abc import Sequence

import pulumi

from tunedock_infra.kubernetes.cluster import Cluster
from tunedock_infra.workload.model import Model
from tunedock_infra.workload.outputs import export_models, sample_body
from tunedock_infra.workload.settings import Settings

_LOCAL_PORT = 18080


def export_access(settings: Settings, cluster: Cluster) -> None:
    export_models(settings, cluster.store)
    pulumi.export("namespace", settings.namespace)
    pulumi.export("kubectl_options", list(cluster.kubectl_options))
    if cluster.kubeconfig is not None:
        pulumi.export("kubeconfig", cluster.kubeconfig)
    options = None if cluster.kubeconfig is not None else cluster.kubectl_options
    pulumi.export("commands", {model.name: try_command(settings, options, model) for model in settings.models})


def try_command(settings: Settings, kubectl_options: Sequence[str] | None, model: Model) -> str:
    """The key goes from the stack to curl through a pipe, so it shows in no output, history or process list."""
    output = f"pulumi stack output --show-secrets --stack {shlex.quote(settings.stack)}"
    if kubectl_options is None:
        kubectl = f'config=$(mktemp); {output} kubeconfig >"$config"; kubectl --kubeconfig "$config"'
    else:
        kubectl = shlex.join(["kubectl", *kubectl_options])
    forward = (
        f"{kubectl} --namespace {settings.namespace} port-forward service/{model.name} {_LOCAL_PORT}:80 >/dev/null"
    )
    request = (
        "curl --silent --fail-with-body --retry 10 --retry-connrefused --retry-delay 1 --header @- "
        f"--data {shlex.quote(json.dumps(sample_body(model.release.task)))} "
        f"http://127.0.0.1:{_LOCAL_PORT}/predictions/{model.name}"
    )
    return f"({forward} & trap \"kill $!\" EXIT; {output} api_key | sed 's/^/Authorization: Bearer /' | {request})"

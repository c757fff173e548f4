"""A model's way in from outside the cluster: a load balancer, always with TLS."""

from dataclasses import dataclass
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from tunedock_infra.kubernetes.cluster import LoadBalancer, labels
from tunedock_infra.resources import Authority, Certificate
from tunedock_infra.stack.certificates import KeyPair
from tunedock_infra.workload.model import Model


@dataclass(frozen=True)
class Exposure:
    origin: pulumi.Output[str]
    secret_name: pulumi.Output[str]


def expose(
    model: Model,
    balancer: LoadBalancer,
    tls: KeyPair | Authority,
    namespace: pulumi.Input[str],
    parent: pulumi.Resource,
) -> Exposure:
    # The name holds the exposure, so that changing it makes a new Service with a new address.
    name = f"{model.name}--{model.config.exposure}"
    service = k8s.core.v1.Service(
        name,
        metadata={
            "namespace": namespace,
            "labels": labels(model),
            # The pods need a certificate for this address, so Pulumi must not wait for ready endpoints.
            "annotations": {"pulumi.com/waitFor": "jsonpath={.status.loadBalancer.ingress}", **balancer.annotations},
        },
        spec={
            "type": "LoadBalancer",
            "selector": labels(model),
            "ports": [{"name": "https", "port": 443, "target_port": "https"}],
            "load_balancer_source_ranges": [str(each) for each in model.config.source_ranges] or None,
        },
        opts=pulumi.ResourceOptions(parent=parent),
    )
    hosts = pulumi.Output.all(model.config.hostname, balancer.hostname, service.status.apply(_addresses)).apply(
        lambda found: [host for host in (*found[:2], *found[2]) if host]
    )
    pair = Certificate(name, hosts, tls, parent) if isinstance(tls, Authority) else tls
    secret = k8s.core.v1.Secret(
        name,
        metadata={"namespace": namespace},
        type="kubernetes.io/tls",
        string_data={"tls.crt": pair.certificate, "tls.key": pulumi.Output.secret(pair.key)},
        immutable=True,
        opts=pulumi.ResourceOptions(parent=parent),
    )
    return Exposure(hosts.apply(lambda names: f"https://{names[0]}"), secret.metadata.name)


def _addresses(status: Any) -> list[str]:
    return [each.hostname or each.ip for each in status.load_balancer.ingress]

"""One served model: its archive in the store, its pods, and the ways to reach them."""

import pulumi
import pulumi_kubernetes as k8s

from tunedock_infra.kubernetes import network, scaling
from tunedock_infra.kubernetes.cluster import Cluster, labels
from tunedock_infra.kubernetes.exposure import expose
from tunedock_infra.kubernetes.namespace import ServingNamespace
from tunedock_infra.kubernetes.pod import Wiring, pod_template
from tunedock_infra.resources import Authority, Rollout
from tunedock_infra.stack.certificates import KeyPair
from tunedock_infra.workload import startup
from tunedock_infra.workload.archives import Archives
from tunedock_infra.workload.model import Model


class ServedModel(pulumi.ComponentResource):
    def __init__(
        self,
        model: Model,
        cluster: Cluster,
        namespace: ServingNamespace,
        archives: Archives,
        tls: KeyPair | Authority | None,
    ) -> None:
        super().__init__(
            "tunedock:kubernetes:ServedModel", model.name, None, pulumi.ResourceOptions(providers=[cluster.provider])
        )
        self._cluster, self._namespace, self._archives = cluster, namespace, archives
        balancer = cluster.load_balancers.get(model.name)
        exposure = expose(model, balancer, tls, namespace.name, self) if balancer and tls else None
        shared = Wiring(namespace.claim_name, namespace.secret_name)
        # The model's pods wait for the canary's Service, and call its cluster IP because their policy denies DNS.
        canary = self._serve(model.canary, shared).spec.cluster_ip if model.canary else None
        service = self._serve(
            model, shared._replace(tls_secret=exposure.secret_name if exposure else None, canary_address=canary)
        )

        inside = pulumi.Output.format("http://{}.{}.svc", service.metadata.name, namespace.name)
        self.url = pulumi.Output.concat(exposure.origin if exposure else inside, "/predictions/", model.name)
        self.register_outputs({"url": self.url})

    def _serve(self, model: Model, wiring: Wiring) -> k8s.core.v1.Service:
        name, config, placement = model.workload, model.config, self._cluster.placements[model.workload]
        metadata: k8s.meta.v1.ObjectMetaArgsDict = {
            "name": name,
            "namespace": self._namespace.name,
            "labels": labels(model),
        }

        def after(*resources: pulumi.Resource) -> pulumi.ResourceOptions:
            return pulumi.ResourceOptions(parent=self, depends_on=resources)

        timeout_seconds = startup.rollout_seconds(model, adds_nodes=self._cluster.is_managed)
        archives = self._archives.add(model, self)
        policy = k8s.networking.v1.NetworkPolicy(
            name, metadata=metadata, spec=network.model_policy(model, self._cluster.metrics_namespace), opts=after()
        )
        # Pulumi would wait out the timeout even for pods that crash, so `Rollout` does the waiting.
        deployment = k8s.apps.v1.Deployment(
            name,
            metadata={**metadata, "annotations": {"pulumi.com/waitFor": "jsonpath={.status.observedGeneration}"}},
            spec={
                "replicas": config.replicas,
                "selector": {"match_labels": labels(model)},
                "strategy": {"type": "RollingUpdate", "rolling_update": _ROLLOUTS[config.rollout]},
                "progress_deadline_seconds": timeout_seconds,
                "template": pod_template(model, placement, wiring),
            },
            opts=after(*archives, policy, *placement.needs).merge(
                pulumi.ResourceOptions(ignore_changes=["spec.replicas"] if config.max_replicas else None)
            ),
        )
        cluster = self._cluster
        access = {"kubeconfig": cluster.kubeconfig, "kubectl_options": list(cluster.kubectl_options)}
        terms = {
            "is_parked": model.is_parked,
            "is_managed": cluster.is_managed,
            "timeout_seconds": timeout_seconds,
        }
        rollout = Rollout(name, deployment.metadata, access, terms, self)
        k8s.policy.v1.PodDisruptionBudget(
            name,
            metadata=metadata,
            # With minAvailable, a single replica would block its node's drain for ever.
            spec={
                "selector": {"match_labels": labels(model)},
                "max_unavailable": 1,
                "unhealthy_pod_eviction_policy": "AlwaysAllow",
            },
            opts=after(deployment),
        )
        if config.max_replicas and cluster.prometheus:
            scaling.autoscale(model, self._namespace.name, cluster.prometheus, after(deployment, self._namespace))
        return k8s.core.v1.Service(
            name,
            # Pulumi would wait for endpoints. They come with the rollout, and a parked model has none.
            metadata={**metadata, "annotations": {"pulumi.com/skipAwait": "true"}},
            spec={"selector": labels(model), "ports": [{"name": "http", "port": 80, "target_port": "http"}]},
            opts=after(rollout),
        )


_ROLLOUTS: dict[str, k8s.apps.v1.RollingUpdateDeploymentArgsDict] = {
    # An old pod goes only when a new one answers, so a model that cannot start costs no capacity.
    "surge": {"max_unavailable": 0, "max_surge": "25%"},
    "replace": {"max_unavailable": 1, "max_surge": 0},
}

"""Looking at the test cluster, and calling its Services."""

import contextlib
import json
import subprocess
import threading
from collections import Counter

import httpx


def kubectl(*arguments, **options):
    return subprocess.run(["kubectl", *arguments], stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def objects(kind, *arguments):
    return json.loads(kubectl("get", kind, "--output=json", *arguments))["items"]


def ready_pods(namespace, model):
    """The address of each pod that is in service, by name."""
    return {
        pod["metadata"]["name"]: pod["status"]["podIP"]
        for pod in objects("pods", "--namespace", namespace, "--selector", f"app.kubernetes.io/instance={model}")
        if "deletionTimestamp" not in pod["metadata"]
        and any(container["ready"] for container in pod["status"].get("containerStatuses", []))
    }


def service_address(namespace, name):
    return kubectl("get", "service", name, "--namespace", namespace, "--output=jsonpath={.spec.clusterIP}")


@contextlib.contextmanager
def load_balancers_at(address):
    """Stands in for a cloud's controller by giving each load balancer this address. kube-proxy does the rest."""
    stop = threading.Event()
    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}})

    def assign():
        while not stop.wait(1):
            for service in objects("services", "--all-namespaces"):
                if service["spec"]["type"] == "LoadBalancer" and not service["status"]["loadBalancer"]:
                    name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
                    kubectl(
                        "patch", "service", name, "--namespace", namespace, "--subresource=status", "--patch", status
                    )

    controller = threading.Thread(target=assign)
    controller.start()
    try:
        yield
    finally:
        stop.set()
        controller.join()


@contextlib.contextmanager
def steady_load(url, key):
    """Two callers, one that keeps its connection and one that does not. Counts digests that answered, and failures."""
    outcomes, stop = Counter(), threading.Event()

    def call(connection):
        headers = {"Authorization": f"Bearer {key}", "Connection": connection}
        with httpx.Client(headers=headers, timeout=30, trust_env=False) as client:
            while not stop.wait(0.02):
                try:
                    response = client.post(url, json={"text": "good"})
                    outcomes[response.headers["Tunedock-Digest"] if response.is_success else response.text] += 1
                except httpx.TransportError as error:
                    outcomes[repr(error)] += 1

    callers = [threading.Thread(target=call, args=[connection]) for connection in ("keep-alive", "close")]
    for caller in callers:
        caller.start()
    try:
        yield outcomes
    finally:
        stop.set()
        for caller in callers:
            caller.join()

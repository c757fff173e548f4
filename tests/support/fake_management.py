"""Azure Resource Manager as a store of resources by id, with the refusals that setting up CI meets."""

import json

from pulumi import dynamic

from tests.support.loopback import Reply, Service
from tunedock_infra.clients.management import Management
from tunedock_infra.targets.aks.live_state import API_VERSION

CLUSTER = "/subscriptions/0/resourceGroups/group/providers/Microsoft.ContainerService/managedClusters/aks"


def refusal(status, code):
    return Reply(status, {"error": {"code": code, "message": code}})


class FakeManagement(Service):
    def __init__(self):
        super().__init__()
        self.items = {}

    def of_type(self, name):
        return {path: item for path, item in self.items.items() if path.split("/")[-2] == name}

    def answer(self, request):
        path = request.path
        if request.method == "PUT":
            return self._put(path, json.loads(request.body))
        if request.method == "DELETE":
            del self.items[path]
            return Reply()
        if path.endswith("/storageAccounts"):
            return Reply(body={"value": list(self.of_type("storageAccounts").values())})
        if path.endswith("/federatedIdentityCredentials"):
            return Reply(body={"value": [item for key, item in self.items.items() if key.startswith(f"{path}/")]})
        return Reply(body=self.items[path]) if path in self.items else refusal(404, "ResourceNotFound")

    def _put(self, path, body):
        group, (kind, name) = "/".join(path.split("/")[:5]), path.split("/")[-2:]
        if group not in (path, *self.items):
            return refusal(404, "ResourceGroupNotFound")
        if kind == "roleAssignments" and any(
            key.startswith(group + "/") and item["properties"] == body["properties"]
            for key, item in self.of_type(kind).items()
        ):
            return refusal(409, "RoleAssignmentExists")
        if kind == "userAssignedIdentities":
            body["properties"] = {"clientId": f"client-of-{name}", "principalId": f"principal-of-{name}"}
        self.items[path] = body | {"id": path, "name": name}
        return Reply(200, self.items[path])


class PoolProvider(dynamic.ResourceProvider):
    """Stands in for Pulumi's Azure provider, which sends all of a pool's inputs with any update."""

    def create(self, props):
        return dynamic.CreateResult(f"{CLUSTER}/agentPools/gpu", props)

    def update(self, _id, _olds, news):
        return dynamic.UpdateResult(news)

    def read(self, id_, props):
        (live,) = Management(API_VERSION).get(CLUSTER)["properties"]["agentPoolProfiles"]
        current = props | {"count": live["count"]}
        return dynamic.ReadResult(id_, current, current)

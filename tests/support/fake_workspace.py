"""The part of Azure ML's REST API that tunedock calls, with the rules about traffic that Azure enforces."""

import json
import re

from azure.core.rest import HttpRequest
from pulumi import dynamic

from tests.support.azure_mocks import DATASTORE, WORKSPACE
from tests.support.loopback import Reply, Service
from tunedock_infra.clients.azureml.api import Api

ENDPOINT = f"{WORKSPACE}/onlineEndpoints/sentiment"


def _refusal(status, message):
    return Reply(status, {"error": {"code": "UserError", "message": message}})


class FakeWorkspace(Service):
    def __init__(self):
        super().__init__()
        self.items = {
            f"{WORKSPACE}/datastores/workspaceblobstore": {"properties": DATASTORE},
            ENDPOINT: {
                "location": "eastus",
                "tags": {"team": "ml"},
                "identity": {"type": "SystemAssigned", "principalId": "endpoint-principal"},
                "properties": {"authMode": "AADToken", "publicNetworkAccess": "Disabled", "traffic": {}},
            },
        }
        self.operation = {"status": "Succeeded"}

    def under(self, path):
        return {key.rpartition("/")[2]: item for key, item in self.items.items() if key.rpartition("/")[0] == path}

    @property
    def traffic(self):
        return {name: share for name, share in self.items[ENDPOINT]["properties"]["traffic"].items() if share}

    def answer(self, request):
        path = request.path
        if path == "/operation":
            return Reply(body=self.operation)
        if request.method == "GET":
            return self._get(path, int(request.query.get("skip", 0)))
        if request.method == "DELETE":
            name = path.rpartition("/")[2]
            if name in self.traffic:
                return _refusal(400, "Can't delete deployment with non-zero traffic weight.")
            del self.items[path]
            self.items[ENDPOINT]["properties"]["traffic"].pop(name, None)
            return Reply()
        if re.search(rb"\d\.0[,}]", request.body):
            return _refusal(400, "Expected an integer.")
        body = json.loads(request.body)
        if path == ENDPOINT:
            return self._update_endpoint(body)
        if path in self.items:
            return _refusal(409, "A version cannot change.")
        self.items[path] = body | {"id": path, "name": path.rpartition("/")[2]}
        return Reply(201, self.items[path])

    def _get(self, path, skip):
        if path in self.items:
            return Reply(body=self.items[path])
        if path.endswith("/versions"):
            # Pages of one.
            page = list(self.under(path).values())[skip : skip + 1]
            return Reply(body={"value": page, "nextLink": f"{self.origin}{path}?skip={skip + 1}" if page else None})
        if versions := self.under(f"{path}/versions"):
            return Reply(body={"properties": {"nextVersion": str(max(map(int, versions)) + 1)}})
        return _refusal(404, "Not found.")

    def _update_endpoint(self, body):
        traffic = body["properties"]["traffic"]
        if sum(traffic.values()) not in (0, 100) or not set(traffic) <= set(self.under(f"{ENDPOINT}/deployments")):
            return _refusal(400, "Traffic has to add up to 0 or 100, over deployments that exist.")
        self.items[ENDPOINT] = body
        return Reply(201, body, {"Azure-AsyncOperation": f"{self.origin}/operation", "Retry-After": "0"})


class DeploymentProvider(dynamic.ResourceProvider):
    """Stands in for Pulumi's Azure provider, which has no build that runs here."""

    def create(self, props):
        path = f"{ENDPOINT}/deployments/{props['name']}"
        Api().put(path, {"properties": {"model": props["model"]}})
        return dynamic.CreateResult(path, props)

    def delete(self, path, _props):
        Api()._send(HttpRequest("DELETE", path))

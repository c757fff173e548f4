"""A workspace's REST API. Azure's client for it, azure-ai-ml, brings dozens of packages and sends telemetry."""

from collections.abc import Iterator, Mapping
from typing import Any

from azure.core.exceptions import AzureError
from azure.core.pipeline import policies
from azure.core.polling import LROPoller
from azure.core.rest import HttpRequest
from azure.mgmt.core import ARMPipelineClient
from azure.mgmt.core.polling.arm_polling import ARMPolling

from tunedock.errors import UserError
from tunedock_infra.clients.credentials import credential, explain, management_url

DATASTORE = "workspaceblobstore"
STORE_FOLDER = "tunedock"
_VERSION = {"api-version": "2024-10-01"}

Json = dict[str, Any]


def container_url(datastore: Mapping[str, Any]) -> str:
    """From a blob datastore's properties."""
    return f"https://{datastore['accountName']}.blob.{datastore['endpoint']}/{datastore['containerName']}"


class Api:
    """Each path is a resource's id."""

    def __init__(self) -> None:
        signing = policies.BearerTokenCredentialPolicy(credential(), "https://management.azure.com/.default")
        steps = [policies.RequestIdPolicy(), policies.RetryPolicy(retry_total=5), signing]
        self._client: Any = ARMPipelineClient(management_url(), policies=steps)

    def get(self, path: str) -> Json | None:
        response = self._send(HttpRequest("GET", path, params=_VERSION)).http_response
        return None if response.status_code == 404 else dict(response.json())

    def list(self, path: str, **parameters: str) -> Iterator[Json]:
        request: HttpRequest | None = HttpRequest("GET", path, params=_VERSION | parameters)
        while request:
            page = self._send(request).http_response.json()
            yield from page.get("value", [])
            request = HttpRequest("GET", page["nextLink"]) if page.get("nextLink") else None

    def put(self, path: str, body: Json) -> None:
        """Returns when Azure has finished."""
        accepted = self._send(HttpRequest("PUT", path, params=_VERSION, json=body))
        try:
            LROPoller(self._client, accepted, lambda _: None, ARMPolling(timeout=5)).result()
        except AzureError as error:
            raise _failure(path, error) from None

    def _send(self, request: HttpRequest) -> Any:
        path, request.url = request.url.partition("?")[0], self._client.format_url(request.url)
        try:
            answer = self._client.send_request(request, _return_pipeline_response=True)
            if (request.method, answer.http_response.status_code) != ("GET", 404):
                answer.http_response.raise_for_status()
        except AzureError as error:
            raise _failure(path, error) from None
        return answer


def _failure(path: str, error: AzureError) -> UserError:
    refused = getattr(error, "status_code", None) == 403
    remedy = " You need the role AzureML Data Scientist on the workspace." if refused else ""
    return UserError(f"Azure ML failed on {path.rpartition('/workspaces/')[2]}: {explain(error)}{remedy}")

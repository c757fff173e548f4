"""Azure Resource Manager's REST API, for the few calls that Pulumi's provider cannot make."""

from collections.abc import Iterator
from typing import Any

from azure.core.exceptions import AzureError
from azure.core.pipeline import policies
from azure.core.polling import LROPoller
from azure.core.rest import HttpRequest
from azure.mgmt.core import ARMPipelineClient
from azure.mgmt.core.polling.arm_polling import ARMPolling

from tunedock.errors import UserError
from tunedock_infra.clients.credentials import credential, explain, management_url

Json = dict[str, Any]


class ManagementError(UserError):
    code = ""
    """Azure's own, such as `PrincipalNotFound`."""


class Management:
    """Each path is a resource's id."""

    def __init__(self, api_version: str, remedy: str = "") -> None:
        """`remedy` is for a caller who lacks a role."""
        self._version, self._remedy = {"api-version": api_version}, remedy
        signing = policies.BearerTokenCredentialPolicy(credential(), "https://management.azure.com/.default")
        steps = [policies.RequestIdPolicy(), policies.RetryPolicy(retry_total=5), signing]
        self._client: Any = ARMPipelineClient(management_url(), policies=steps)

    def get(self, path: str) -> Json | None:
        response = self._send(HttpRequest("GET", path, params=self._version)).http_response
        return None if response.status_code == 404 else dict(response.json())

    def list(self, path: str, **parameters: str) -> Iterator[Json]:
        request: HttpRequest | None = HttpRequest("GET", path, params=self._version | parameters)
        while request:
            page = self._send(request).http_response.json()
            yield from page.get("value", [])
            request = HttpRequest("GET", page["nextLink"]) if page.get("nextLink") else None

    def put(self, path: str, body: Json) -> Json:
        """Returns the resource, once Azure has finished."""
        accepted = self._send(HttpRequest("PUT", path, params=self._version, json=body))
        try:
            return dict(LROPoller(self._client, accepted, _body, ARMPolling(timeout=5)).result())
        except AzureError as error:
            raise self._failure(path, error) from None

    def delete(self, path: str) -> None:
        self._send(HttpRequest("DELETE", path, params=self._version))

    def _send(self, request: HttpRequest) -> Any:
        path, request.url = request.url.partition("?")[0], self._client.format_url(request.url)
        try:
            answer = self._client.send_request(request, _return_pipeline_response=True)
            if (request.method, answer.http_response.status_code) != ("GET", 404):
                answer.http_response.raise_for_status()
        except AzureError as error:
            raise self._failure(path, error) from None
        return answer

    def _failure(self, path: str, error: AzureError) -> ManagementError:
        remedy = self._remedy if getattr(error, "status_code", None) == 403 else ""
        failure = ManagementError(
            f"Azure failed on {path.rpartition('/providers/')[2]}: {explain(error)} {remedy}".strip()
        )
        failure.code = getattr(getattr(error, "error", None), "code", "")
        return failure


def _body(answer: Any) -> Json:
    return dict(answer.http_response.json()) if answer.http_response.content else {}

"""A workspace's REST API. Azure's client for it, azure-ai-ml, brings dozens of packages and sends telemetry."""

from collections.abc import Mapping
from typing import Any

from tunedock_infra.clients.management import Management

DATASTORE = "workspaceblobstore"
STORE_FOLDER = "tunedock"


def container_url(datastore: Mapping[str, Any]) -> str:
    """From a blob datastore's properties."""
    return f"https://{datastore['accountName']}.blob.{datastore['endpoint']}/{datastore['containerName']}"


class Api(Management):
    def __init__(self) -> None:
        super().__init__("2024-10-01", "You need the role AzureML Data Scientist on the workspace.")

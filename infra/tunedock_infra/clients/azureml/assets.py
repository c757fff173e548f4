"""Versions of models, data and environments in a workspace. A version is only ever added."""

from collections.abc import Mapping
from typing import Literal

from tunedock_infra.clients.azureml.api import DATASTORE, STORE_FOLDER, Api, Json
from tunedock_infra.stack.config.azureml import WORKSPACE_ID

Kind = Literal["models", "data", "environments"]


def asset_uri(workspace: str, path: str) -> str:
    """How the workspace refers to a file or folder in its store."""
    parts = WORKSPACE_ID.fullmatch(workspace)
    assert parts
    return (
        f"azureml://subscriptions/{parts['subscription']}/resourcegroups/{parts['group']}/workspaces/{parts['name']}"
        f"/datastores/{DATASTORE}/paths/{STORE_FOLDER}/{path}"
    )


def register(workspace: str, kind: Kind, name: str, properties: Json, tags: Mapping[str, str]) -> str:
    """Returns the version that has this `digest` tag, which it adds if there is none."""
    api, asset = Api(), f"{workspace}/{kind}/{name}"
    version = "1"
    if known := api.get(asset):
        for each in api.list(f"{asset}/versions", listViewType="All"):
            if (each["properties"].get("tags") or {}).get("digest") == tags["digest"]:
                return str(each["name"])
        version = known["properties"]["nextVersion"]
    api.put(f"{asset}/versions/{version}", {"properties": properties | {"tags": dict(tags)}})
    return version

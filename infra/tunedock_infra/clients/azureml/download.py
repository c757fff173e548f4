"""Bringing a registered model or data asset to this machine, for commands that need a local path."""

import hashlib
import os
import re
import tempfile
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote

from tunedock.errors import UserError
from tunedock.files import cache_folder, file_digest
from tunedock.release import base_path
from tunedock.schema import DIGEST
from tunedock_infra.clients.azureml.api import Api, Json, container_url
from tunedock_infra.clients.stores.azure_blobs import AzureBlobStore
from tunedock_infra.clients.stores.base import stored_name
from tunedock_infra.stack.config.azureml import WORKSPACE_ID

WORKSPACE_VARIABLE = "TUNEDOCK_WORKSPACE"


def download_asset(reference: str, kind: Literal["data", "models"]) -> Path:
    """`reference` is `azureml:NAME:VERSION`. Returns the file or folder, in a cache."""
    named = re.fullmatch(r"(?a)azureml:(\w[\w.-]*):(\w[\w.-]*)", reference)
    if not named:
        raise UserError(f"{reference} is not an Azure ML asset. Name one with its version, such as azureml:reviews:3.")
    workspace = os.environ.get(WORKSPACE_VARIABLE, "")
    if not WORKSPACE_ID.fullmatch(workspace):
        raise UserError(
            f"{reference} needs a workspace's id. Run: export {WORKSPACE_VARIABLE}=$(pulumi stack output workspace)"
        )
    api = Api()
    found = api.get(f"{workspace}/{kind}/{named[1]}/versions/{named[2]}")
    if found is None:
        raise UserError(f"There is no {reference} among the {kind} of {workspace}. Check its name and version.")
    properties = found["properties"]
    container, path = _locate(api, workspace, reference, properties.get("modelUri") or properties["dataUri"])

    cache = cache_folder("azureml")
    folder = cache / hashlib.sha256(repr([found["id"], container, path]).encode()).hexdigest()[:16]
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            _download(reference, container, path, Path(scratch, "whole"), properties)
            Path(scratch, "whole").rename(folder)
    return folder / path.name


def _locate(api: Api, workspace: str, reference: str, uri: str) -> tuple[str, PurePosixPath]:
    """Returns the container's URL, and the path in it."""
    # The caller's token goes to this address, so it has to be Azure Storage's.
    if direct := re.fullmatch(r"(https://[a-z0-9]+\.blob\.core\.windows\.net/[a-z0-9-]+)/([^?]+)", uri):
        return direct[1], PurePosixPath(unquote(direct[2]))
    if stored := re.fullmatch(r"azureml://(?:.*?/)?datastores/([\w-]+)/paths/(.+)", uri):
        datastore = api.get(f"{workspace}/datastores/{stored[1]}")
        if datastore and datastore["properties"]["datastoreType"] == "AzureBlob":
            return container_url(datastore["properties"]), PurePosixPath(stored[2])
    raise UserError(f"{reference} is not in blob storage, which is all that tunedock reads. Download it yourself.")


def _download(reference: str, container: str, path: PurePosixPath, target: Path, properties: Json) -> None:
    store = AzureBlobStore(container)
    names = store.names_under(str(path))
    if not names:
        raise UserError(f"{reference} is registered, but there is nothing at {container}/{path}. Register it again.")
    for name in names:
        local = target / PurePosixPath(name).relative_to(path.parent)
        if not local.resolve().is_relative_to(target.resolve()):
            raise UserError(f"{reference} holds a file named {name!r}, which leads out of its folder. Rename it.")
        _copy(store, name, local)
    if names != [str(path)]:
        return
    tags = {key: value for key, value in (properties.get("tags") or {}).items() if re.fullmatch(DIGEST, str(value))}
    expected = {target / path.name: tags.get("digest")}
    if base := tags.get("base_digest"):
        # An adapter's base goes where every command looks for it.
        _copy(store, str(path.with_name(stored_name(base))), base_path(target, base))
        expected[base_path(target, base)] = base
    if any(digest and file_digest(file) != digest for file, digest in expected.items()):
        raise UserError(f"{container}/{path} has changed since it became {reference}. Upload the original again.")


def _copy(store: AzureBlobStore, name: str, local: Path) -> None:
    local.parent.mkdir(parents=True, exist_ok=True)
    with local.open("wb") as file:
        file.writelines(store.read(name))

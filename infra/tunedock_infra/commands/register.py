"""`tunedock register`: a file of training data as a version of a data asset."""

import re
from pathlib import Path

from tunedock.errors import UserError
from tunedock.files import file_digest
from tunedock.schema import check_name
from tunedock_infra.clients.azureml.assets import asset_uri, register
from tunedock_infra.clients.stores.azure_blobs import AzureBlobStore
from tunedock_infra.clients.stores.base import Content
from tunedock_infra.commands.stack import Stack


def register_data(file: Path, name: str, stack_name: str) -> str:
    """Returns what a recipe calls it. The same content is the same version."""
    try:
        check_name(name)
    except ValueError as error:
        raise UserError(f"--name: {error}.") from None
    if not file.is_file() or not file.stat().st_size:
        raise UserError(f"{file} is not a file with data in it. Name one.")
    outputs = Stack(stack_name).outputs
    if "workspace" not in outputs:
        raise UserError(f"The stack {stack_name} has no workspace. Add `tunedock:registry: {{}}`, and run `pulumi up`.")
    digest = file_digest(file)
    # The endings tell readers the format. The rest could need escaping in a URI.
    path = f"data/{digest}/{name}{re.sub(r'[^a-z0-9.]', '', ''.join(file.suffixes[-2:]).lower())}"
    AzureBlobStore(outputs["registry_store"]).receive_as(path, Content.of(file), digest)
    properties = {"dataType": "uri_file", "dataUri": asset_uri(outputs["workspace"], path)}
    return f"azureml:{name}:{register(outputs['workspace'], 'data', name, properties, {'digest': digest})}"

"""Building the serving image in a container registry, with no Docker on this machine."""

import hashlib
import io
import tarfile
import time
from pathlib import Path

import requests
from azure.core.exceptions import AzureError
from azure.mgmt.containerregistrytasks import ContainerRegistryTasksMgmtClient, models
from azure.mgmt.core.tools import parse_resource_id

import tunedock
from tunedock.errors import UserError
from tunedock_infra.azure.credentials import credential, explain, management_url

SOURCE = Path(tunedock.__file__).parents[1]
_DOCKERFILE = "serving/Dockerfile"
_PACKAGES = ("tunedock", "serving/tunedock_serving")
# CUDA 12.6 runs on every driver that AKS installs, the older ones for partial A10s included.
_TORCH_INDEXES = {"cpu": "https://download.pytorch.org/whl/cpu", "gpu": "https://download.pytorch.org/whl/cu126"}
POLL_SECONDS = 10


def context_files() -> dict[str, bytes]:
    """Only what the Dockerfile copies, so that no data, run or state leaves the machine."""
    if not (SOURCE / _DOCKERFILE).is_file():
        raise UserError("The image is built from a checkout. Install with `pip install -e`, or set azure.image.")
    paths = [SOURCE / name for name in (_DOCKERFILE, "constraints.txt", "pyproject.toml")]
    for package in _PACKAGES:
        paths += [path for path in (SOURCE / package).rglob("*") if path.suffix in (".py", ".xml", ".html")]
    # A checkout on Windows has other line endings, and is the same image.
    return {path.relative_to(SOURCE).as_posix(): path.read_bytes().replace(b"\r\n", b"\n") for path in paths}


def image_name(device: str) -> str:
    """The tag changes exactly when something that goes into the image does."""
    inputs = repr([_TORCH_INDEXES[device], *sorted(context_files().items())])
    return f"tunedock-serving:{device}-{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"


def build_image(registry_id: str, device: str, image: str) -> None:
    if image != image_name(device):
        raise UserError("The serving code changed while `pulumi up` was running. Run it again.")
    parts = parse_resource_id(registry_id)
    registry = str(parts["resource_group"]), str(parts["name"])
    client = ContainerRegistryTasksMgmtClient(credential(), str(parts["subscription"]), base_url=management_url())
    try:
        run_id = _start(client, registry, device, image)
        while (status := client.runs.get(*registry, run_id).status) in ("Queued", "Started", "Running"):
            time.sleep(POLL_SECONDS)
        if status != "Succeeded":
            log = requests.get(client.runs.get_log_sas_url(*registry, run_id).log_link or "", timeout=60).text
            tail = "\n".join(log.splitlines()[-30:])
            raise UserError(f"The build of {image} (run {run_id}) did not succeed. Its log ends:\n{tail}")
    except AzureError as error:
        raise UserError(
            f"Cannot build {image}: {explain(error)} If the subscription allows no registry builds, as free ones do "
            "not, build serving/Dockerfile elsewhere and name it as azure.image."
        ) from None
    except requests.RequestException as error:
        # Its message quotes a signed URL.
        raise UserError(f"Cannot build {image}: the registry's storage failed ({type(error).__name__}).") from None


def _start(client: ContainerRegistryTasksMgmtClient, registry: tuple[str, str], device: str, image: str) -> str:
    place = client.registries.get_build_source_upload_url(*registry)
    headers = {"x-ms-blob-type": "BlockBlob"}
    requests.put(place.upload_url or "", _context_archive(), headers=headers, timeout=300).raise_for_status()
    request = models.DockerBuildRequest(
        source_location=place.relative_path,
        docker_file_path=_DOCKERFILE,
        arguments=[models.Argument(name="TORCH_INDEX", value=_TORCH_INDEXES[device])],
        image_names=[image],
        is_push_enabled=True,
        platform=models.PlatformProperties(os="Linux", architecture="amd64"),
        timeout=3600,
    )
    return str(client.registries.schedule_run(*registry, request).run_id)


def _context_archive() -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in context_files().items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(data), time.time()
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()

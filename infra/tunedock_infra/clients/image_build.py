"""Building an image in a container registry, with no Docker on this machine.

It is the training image wherever its `extras` are given, and otherwise the serving image.
"""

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
from tunedock_infra.clients.credentials import credential, explain, management_url

SOURCE = Path(tunedock.__file__).parents[1]
_PACKAGES = ("tunedock", "serving/tunedock_serving")
# CUDA 12.6 runs on every driver that AKS installs, the older ones for partial A10s included.
_TORCH_INDEXES = {"cpu": "https://download.pytorch.org/whl/cpu", "gpu": "https://download.pytorch.org/whl/cu126"}
POLL_SECONDS = 10


def _part(extras: str | None) -> str:
    return "training" if extras else "serving"


def _setting(extras: str | None) -> str:
    return "training.image" if extras else "azure.image"


def _arguments(device: str, extras: str | None) -> dict[str, str]:
    return {"TORCH_INDEX": _TORCH_INDEXES[device]} | ({"EXTRAS": extras} if extras else {})


def context_files(extras: str | None = None) -> dict[str, bytes]:
    """Only what the Dockerfile copies, so that no data, run or state leaves the machine."""
    dockerfile = f"{_part(extras)}/Dockerfile"
    if not (SOURCE / dockerfile).is_file():
        raise UserError(
            f"The image is built from a checkout. Install with `pip install -e`, or set {_setting(extras)}."
        )
    paths = [SOURCE / name for name in (dockerfile, "constraints.txt", "pyproject.toml")]
    for package in (*_PACKAGES, "training/tunedock_training") if extras else _PACKAGES:
        paths += [path for path in (SOURCE / package).rglob("*") if path.suffix in (".py", ".xml", ".html")]
    # A checkout on Windows has other line endings, and is the same image.
    return {path.relative_to(SOURCE).as_posix(): path.read_bytes().replace(b"\r\n", b"\n") for path in paths}


def image_name(device: str, extras: str | None = None) -> str:
    """The tag changes exactly when something that goes into the image does."""
    inputs = repr([*_arguments(device, extras).values(), *sorted(context_files(extras).items())])
    return f"tunedock-{_part(extras)}:{device}-{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"


def build_image(registry_id: str, device: str, image: str, extras: str | None = None) -> None:
    if image != image_name(device, extras):
        raise UserError(f"The {_part(extras)} code changed while `pulumi up` was running. Run it again.")
    parts = parse_resource_id(registry_id)
    registry = str(parts["resource_group"]), str(parts["name"])
    client = ContainerRegistryTasksMgmtClient(credential(), str(parts["subscription"]), base_url=management_url())
    try:
        run_id = _start(client, registry, device, image, extras)
        while (status := client.runs.get(*registry, run_id).status) in ("Queued", "Started", "Running"):
            time.sleep(POLL_SECONDS)
        if status != "Succeeded":
            log = requests.get(client.runs.get_log_sas_url(*registry, run_id).log_link or "", timeout=60).text
            tail = "\n".join(log.splitlines()[-30:])
            raise UserError(f"The build of {image} (run {run_id}) did not succeed. Its log ends:\n{tail}")
    except AzureError as error:
        raise UserError(
            f"Cannot build {image}: {explain(error)} If the subscription allows no registry builds, as free ones do "
            f"not, build {_part(extras)}/Dockerfile elsewhere and name it as {_setting(extras)}."
        ) from None
    except requests.RequestException as error:
        # Its message quotes a signed URL.
        raise UserError(f"Cannot build {image}: the registry's storage failed ({type(error).__name__}).") from None


def _start(
    client: ContainerRegistryTasksMgmtClient, registry: tuple[str, str], device: str, image: str, extras: str | None
) -> str:
    place = client.registries.get_build_source_upload_url(*registry)
    headers = {"x-ms-blob-type": "BlockBlob"}
    requests.put(place.upload_url or "", _context_archive(extras), headers=headers, timeout=300).raise_for_status()
    request = models.DockerBuildRequest(
        source_location=place.relative_path,
        docker_file_path=f"{_part(extras)}/Dockerfile",
        arguments=[models.Argument(name=name, value=value) for name, value in _arguments(device, extras).items()],
        image_names=[image],
        is_push_enabled=True,
        platform=models.PlatformProperties(os="Linux", architecture="amd64"),
        timeout=3600,
    )
    return str(client.registries.schedule_run(*registry, request).run_id)


def _context_archive(extras: str | None) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in context_files(extras).items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(data), time.time()
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()

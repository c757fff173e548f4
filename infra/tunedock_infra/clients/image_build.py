"""Building an image in a container registry, with no Docker on this machine."""

import io
import re
import sys
import tarfile
import time

import requests
from azure.core.exceptions import AzureError
from azure.mgmt.containerregistrytasks import ContainerRegistryTasksMgmtClient, models
from azure.mgmt.core.tools import parse_resource_id

from tunedock.errors import UserError
from tunedock_infra.clients.credentials import credential, explain, management_url
from tunedock_infra.clients.image_context import build_arguments, context_files, image_name, part_of

POLL_SECONDS = 10
# Docker publishes its official images in both. Docker Hub limits anonymous pulls by address, and a registry's build
# agents share their addresses with other customers, so it comes second.
_BASE_SOURCES = ("public.ecr.aws/docker/library/", "docker.io/library/") * 2
_PULL_FAILURE = re.compile(
    r"(?i)toomanyrequests|rate limit|error pulling image|failed to resolve source metadata|manifest unknown"
    r"|pull access denied|Get \"?https://[^/\s]+/v2/|received unexpected HTTP status"
)


def build_image(registry_id: str, flavor: str, image: str, extras: str | None = None) -> None:
    part = part_of(extras)
    if image != image_name(flavor, extras):
        raise UserError(f"The {part} code changed while `pulumi up` was running. Run it again.")
    base = re.findall(r"(?m)^ARG BASE=(\S+)", context_files(extras)[f"{part}/Dockerfile"].decode())[0]
    try:
        for attempt, source in enumerate(_BASE_SOURCES):
            time.sleep(attempt * POLL_SECONDS)
            failure = _run(registry_id, image, build_arguments(flavor, extras) | {"BASE": source + base}, extras)
            if failure is None:
                return
            if not _PULL_FAILURE.search(failure):
                break
            print(f"The build could not pull {source}{base}.", file=sys.stderr)
    except AzureError as error:
        raise UserError(
            f"Cannot build {image}: {explain(error)} If the subscription allows no registry builds, as free ones do "
            f"not, run `tunedock context DIR`, build {part}/Dockerfile there, and name the image as "
            f"{'training' if extras else 'azure'}.image."
        ) from None
    except requests.RequestException as error:
        # Its message quotes a signed URL.
        raise UserError(f"Cannot build {image}: the registry's storage failed ({type(error).__name__}).") from None
    raise UserError(failure)


def _run(registry_id: str, image: str, arguments: dict[str, str], extras: str | None) -> str | None:
    """Returns what went wrong, if the build failed."""
    parts = parse_resource_id(registry_id)
    registry = str(parts["resource_group"]), str(parts["name"])
    client = ContainerRegistryTasksMgmtClient(credential(), str(parts["subscription"]), base_url=management_url())
    place = client.registries.get_build_source_upload_url(*registry)
    headers = {"x-ms-blob-type": "BlockBlob"}
    requests.put(place.upload_url or "", _context_archive(extras), headers=headers, timeout=300).raise_for_status()
    request = models.DockerBuildRequest(
        source_location=place.relative_path,
        docker_file_path=f"{part_of(extras)}/Dockerfile",
        arguments=[models.Argument(name=name, value=value) for name, value in arguments.items()],
        image_names=[image],
        is_push_enabled=True,
        platform=models.PlatformProperties(os="Linux", architecture="amd64"),
        timeout=3 * 3600 if "VLLM" in arguments else 3600,
    )
    run_id = str(client.registries.schedule_run(*registry, request).run_id)
    while (status := client.runs.get(*registry, run_id).status) in ("Queued", "Started", "Running"):
        time.sleep(POLL_SECONDS)
    if status == "Succeeded":
        return None
    log = requests.get(client.runs.get_log_sas_url(*registry, run_id).log_link or "", timeout=60).text
    tail = "\n".join(log.splitlines()[-30:])
    return f"The build of {image} (run {run_id}) did not succeed. Its log ends:\n{tail}"


def _context_archive(extras: str | None) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in context_files(extras).items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(data), time.time()
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()

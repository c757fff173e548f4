"""The requirement that installs this very tunedock, from the record that its installer left (PEP 610)."""

import json
from importlib import metadata
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_NAME = "tunedock[train,infra]"


class Pin(NamedTuple):
    requirement: str
    obstacle: str | None = None
    """Why another machine may be unable to install it."""


def installed_pin() -> Pin:
    # A checkout's egg-info can come first on the path, and has no such record.
    records = (each.read_text("direct_url.json") for each in metadata.distributions(name="tunedock"))
    if record := next(filter(None, records), None):
        return pin_of(json.loads(record))
    obstacle = "tunedock was installed by name, from an index or a folder of wheels that CI may not have."
    return Pin(f"{_NAME}=={metadata.version('tunedock')}", obstacle)


def pin_of(origin: dict[str, Any]) -> Pin:
    url, fragments = origin["url"], []
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url.removeprefix(vcs['vcs'] + '+')}@{vcs['commit_id']}"
    if digest := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragments.append(f"sha256={digest}")
    if folder := origin.get("subdirectory"):
        fragments.append(f"subdirectory={folder}")
    requirement = f"{_NAME} @ {url}" + ("#" + "&".join(fragments) if fragments else "")
    if urlsplit(origin["url"]).scheme == "file":
        return Pin(requirement, f"tunedock was installed from {origin['url']}, a path on this machine.")
    return Pin(requirement)

"""An endpoint's traffic, which can be set only on existing deployments, and has to be zero before one is deleted."""

from collections.abc import Mapping

from tunedock.errors import UserError
from tunedock_infra.clients.azureml.api import Api

_WRITABLE = ("authMode", "description", "publicNetworkAccess")


def read_traffic(endpoint: str) -> dict[str, int]:
    """The percentage of each deployment that has any."""
    found = Api().get(endpoint)
    return {name: share for name, share in ((found and found["properties"].get("traffic")) or {}).items() if share}


def set_traffic(endpoint: str, shares: Mapping[str, int]) -> None:
    """Every other deployment gets none."""
    api = Api()
    found = api.get(endpoint)
    if found is None:
        if shares:
            raise UserError(f"The endpoint {endpoint} is gone. Run `pulumi up --refresh`.")
        return
    # Azure has no call for the traffic alone, so the rest of the endpoint goes back as it came.
    properties = {key: found["properties"][key] for key in _WRITABLE if key in found["properties"]}
    properties["traffic"] = dict.fromkeys(found["properties"].get("traffic") or {}, 0) | dict(shares)
    kept = {key: found[key] for key in ("location", "tags", "kind") if key in found}
    api.put(endpoint, kept | {"identity": {"type": found["identity"]["type"]}, "properties": properties})

"""The VM sizes that pools can use."""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass

from tunedock_infra.stack.gpus import Gpus

PRICES_DATED = "January 2027"
"""Prices are Linux pay-as-you-go list prices in East US."""
HOURS_IN_A_MONTH = 730


@dataclass(frozen=True)
class Machine:
    cores: int
    memory_gib: int
    dollars_per_hour: float
    quota_family: str
    gpus: int = 0
    gpu_gib: int = 0
    """The memory of each GPU."""
    ephemeral_disk: bool = True
    """Whether its local disk can hold a 128 GiB system disk, which is free and pulls images faster."""


_T4, _A10 = "Standard NCASv3_T4 Family", "StandardNVADSA10v5Family"
_A100, _H100 = "StandardNCADSA100v4Family", "StandardNCadsH100v5Family"
_INTEL, _AMD = "standardDDSv5Family", "standardDADSv5Family"

MACHINES = {
    "Standard_D4ds_v5": Machine(4, 16, 0.226, _INTEL),
    "Standard_D8ds_v5": Machine(8, 32, 0.452, _INTEL),
    "Standard_D16ds_v5": Machine(16, 64, 0.904, _INTEL),
    "Standard_D32ds_v5": Machine(32, 128, 1.808, _INTEL),
    "Standard_D4ads_v5": Machine(4, 16, 0.206, _AMD),
    "Standard_D8ads_v5": Machine(8, 32, 0.412, _AMD),
    "Standard_D16ads_v5": Machine(16, 64, 0.824, _AMD),
    "Standard_NC4as_T4_v3": Machine(4, 28, 0.526, _T4, 1, 16),
    "Standard_NC8as_T4_v3": Machine(8, 56, 0.752, _T4, 1, 16),
    "Standard_NC16as_T4_v3": Machine(16, 110, 1.204, _T4, 1, 16),
    "Standard_NC64as_T4_v3": Machine(64, 440, 4.352, _T4, 4, 16),
    "Standard_NV6ads_A10_v5": Machine(6, 55, 0.454, _A10, 1, 4),
    "Standard_NV12ads_A10_v5": Machine(12, 110, 0.908, _A10, 1, 8),
    "Standard_NV18ads_A10_v5": Machine(18, 220, 1.6, _A10, 1, 12),
    "Standard_NV36ads_A10_v5": Machine(36, 440, 3.2, _A10, 1, 24),
    "Standard_NV72ads_A10_v5": Machine(72, 880, 6.52, _A10, 2, 24),
    "Standard_NC24ads_A100_v4": Machine(24, 220, 3.673, _A100, 1, 80, ephemeral_disk=False),
    "Standard_NC48ads_A100_v4": Machine(48, 440, 7.346, _A100, 2, 80, ephemeral_disk=False),
    "Standard_NC96ads_A100_v4": Machine(96, 880, 14.692, _A100, 4, 80, ephemeral_disk=False),
    "Standard_NC40ads_H100_v5": Machine(40, 320, 6.98, _H100, 1, 94, ephemeral_disk=False),
    "Standard_NC80adis_H100_v5": Machine(80, 640, 13.96, _H100, 2, 94, ephemeral_disk=False),
}


def gpus_of(size: str, driver: int) -> Gpus | None:
    machine = MACHINES.get(size)
    if machine is None or not machine.gpus:
        return None
    is_partial = machine.quota_family == _A10 and machine.gpu_gib < 24
    return Gpus(size, machine.gpus, machine.gpu_gib, machine.quota_family != _T4, driver, is_partial=is_partial)


_RETIRED = r"standard_(nc\d+r?(_promo|s_v[23])?|nd\d+r?s|nv\d+(_promo|s_v[23]|as_v4)?|dc\d+s?_v2)"


def check_vm_size(size: str, sizes: Collection[str] = MACHINES) -> str:
    """Returns the size as Azure spells it."""
    spellings = {name.lower(): name for name in sizes}
    if size.lower() in spellings:
        return spellings[size.lower()]
    if re.fullmatch(_RETIRED, size.lower()):
        raise ValueError(f"Azure has retired {size}. The smallest current GPU size is Standard_NC4as_T4_v3")
    close = difflib.get_close_matches(size, sizes, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise ValueError(f"unknown VM size {size!r}. {hint}The sizes are: {', '.join(sizes)}")

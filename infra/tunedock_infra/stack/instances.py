"""The VM sizes that managed endpoints offer, which are not those of AKS."""

from tunedock_infra.stack.machines import MACHINES, Machine

DEFAULT_SIZE = "Standard_D4as_v4"
_COMPUTE, _GENERAL, _MEMORY = "standardFSv2Family", "standardDASv4Family", "standardESv3Family"

INSTANCES = {
    "Standard_F4s_v2": Machine(4, 8, 0.169, _COMPUTE),
    "Standard_F8s_v2": Machine(8, 16, 0.338, _COMPUTE),
    "Standard_F16s_v2": Machine(16, 32, 0.677, _COMPUTE),
    "Standard_D4as_v4": Machine(4, 16, 0.192, _GENERAL),
    "Standard_D8as_v4": Machine(8, 32, 0.384, _GENERAL),
    "Standard_D16as_v4": Machine(16, 64, 0.768, _GENERAL),
    "Standard_E4s_v3": Machine(4, 32, 0.252, _MEMORY),
    "Standard_E8s_v3": Machine(8, 64, 0.504, _MEMORY),
    **{name: machine for name, machine in MACHINES.items() if name.startswith("Standard_NC")},
}

"""The settings under `azure`."""

import re
from ipaddress import IPv4Network
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from tunedock.errors import UserError
from tunedock.schema import Schema
from tunedock_infra.stack.config.fields import Range, Text, matching
from tunedock_infra.stack.machines import MACHINES, Machine, check_vm_size

POD_RANGE, SERVICE_RANGE = IPv4Network("10.244.0.0/16"), IPv4Network("10.245.0.0/16")
SYSTEM_POOL = "system"
MAX_PODS = 60
"""On each node. AKS sets memory aside for every pod that a node could hold, so its default of 250 wastes gigabytes."""

Guid = Annotated[
    str,
    BeforeValidator(lambda value: str(value).lower()),
    matching(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "an id such as 0f8fad5b-d9cb-469f-a165-70867728950e"),
]
SubnetId = Annotated[
    str,
    matching(
        r"(?i)/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+",
        "a subnet's whole id, from `az network vnet subnet show --query id`",
    ),
]
PoolName = Annotated[str, matching(r"[a-z][a-z0-9]{0,7}", "up to 8 lowercase letters and digits, such as 'gpu'")]


def _check_public(network: IPv4Network) -> IPv4Network:
    if network.prefixlen == 0:
        raise ValueError("this range is every address. If that is meant, write `allowed_from: anywhere`")
    if any(network.overlaps(IPv4Network(private)) for private in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")):
        raise ValueError(
            f"Azure's firewalls take only public addresses, and {network} is private. Give the one outside"
        )
    return network


def _none_for_anywhere(value: object) -> object:
    if value == "anywhere":
        return None
    if not isinstance(value, list) or not value:
        raise ValueError(f"give a list of address ranges such as [203.0.113.0/24], or `anywhere`; got {value!r}")
    return value


def _without_repeats(items: list[str]) -> list[str]:
    return list(dict.fromkeys(items))


ObjectIds = Annotated[list[Guid], AfterValidator(_without_repeats)]


class Pool(Schema):
    vm_size: Annotated[str, AfterValidator(check_vm_size)]
    spot: bool = False
    """Much cheaper, and Azure may take a node back at any time."""
    min_nodes: NonNegativeInt = 0
    max_nodes: Annotated[int, Field(ge=1, le=1000)] = 2
    time_slices: Annotated[int, Field(ge=1, le=16)] = 1
    """How many pods share each GPU. Nothing keeps them from each other's memory."""
    disk_gib: Annotated[int, Field(ge=128, le=2048)] | None = None
    """Gives each node a managed disk of this size, on which its pods unpack their archives."""
    spare_node: bool = True
    """Patching adds a node before it drains one. Turn it off if there is no quota for that node."""
    training: bool = False
    """Keeps the pool for `tunedock train --on`."""

    @property
    def machine(self) -> Machine:
        return MACHINES[self.vm_size]

    @property
    def has_ephemeral_disk(self) -> bool:
        return self.machine.ephemeral_disk and self.disk_gib is None

    @property
    def node_disk_gib(self) -> int:
        # A managed disk's speed goes with its size, and a small one makes the GPU image slow to pull.
        return self.disk_gib or (128 if self.has_ephemeral_disk else 512)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.min_nodes > self.max_nodes:
            raise ValueError(f"min_nodes ({self.min_nodes}) is above max_nodes ({self.max_nodes}); lower it")
        if self.time_slices > 1 and not self.machine.gpus:
            raise ValueError(f"time_slices shares a GPU, and {self.vm_size} has none; remove it")
        if self.time_slices > 1 and self.training:
            raise ValueError("a training job needs whole GPUs; remove time_slices")
        return self


class AzureAccount(Schema):
    """What both targets on Azure need."""

    subscription: Guid
    """Required, so that a stack never lands in whichever subscription is current."""
    location: Annotated[str, matching(r"[a-z]{3,}[0-9]?", "a region's short name, such as westeurope")]
    admins: Annotated[ObjectIds, Field(min_length=1)]
    """The Entra object ids that may run the models and write the store. Whoever runs `pulumi up` has to be one."""
    store_readers: ObjectIds = Field(default_factory=list)
    """Object ids that may only read the store, such as the one that promotes its archives to another stack."""
    resource_group: Annotated[str, matching(r"[\w().-]{0,89}[\w()-]", "a resource group's name")] | None = None
    """An existing group that is for this stack alone. Unset, the stack makes one."""
    protect_data: bool = False
    """Keeps the store, and its resource group, even through `pulumi destroy`."""
    image: Text | None = None
    """A ready-made serving image. Unset, one is built in the stack's registry."""
    container_registry_tier: Literal["Basic", "Standard"] = "Standard"
    """`Basic` is cheaper, and includes less storage."""


class AzureTarget(AzureAccount):
    allowed_from: Annotated[
        Annotated[list[Annotated[Range, AfterValidator(_check_public)]], Field(max_length=200)] | None,
        BeforeValidator(_none_for_anywhere),
    ]
    """Who besides the cluster may reach the store and the API server. None stands for `anywhere`."""
    allowed_subnets: list[SubnetId] = Field(default_factory=list)
    """Subnets that may reach the store. Its address rules never admit a machine in its own Azure region."""
    pools: dict[PoolName, Pool] = Field(default_factory=dict)
    system_vm_size: Annotated[str, AfterValidator(check_vm_size)] = "Standard_D4ds_v5"
    zones: list[Literal[1, 2, 3]] = Field(default_factory=list)
    """Spreads nodes and the store over availability zones."""
    tier: Literal["Free", "Standard"] = "Free"
    """`Standard` gives the API server an uptime agreement."""
    upgrades: Literal["patch", "stable"] = "patch"
    """`stable` also moves to new minor versions of Kubernetes."""
    network: Range = IPv4Network("10.224.0.0/20")
    """The nodes' addresses. Choose one that the networks you will peer with do not use."""
    store_gib: Annotated[PositiveInt, Field(ge=100, le=102_400)] = 100
    monitoring: bool = False
    """Managed Prometheus, alert rules, a dashboard and KEDA."""
    alert_emails: list[Annotated[str, matching(r"[^@\s]+@[^@\s]+", "an e-mail address")]] = Field(default_factory=list)

    @property
    def system_pool(self) -> Pool:
        return Pool(vm_size=self.system_vm_size, min_nodes=max(2, len(self.zones)), max_nodes=5)

    @property
    def all_pools(self) -> dict[str, Pool]:
        return {SYSTEM_POOL: self.system_pool, **self.pools}

    @property
    def training_pool(self) -> str | None:
        return next((name for name, pool in self.pools.items() if pool.training), None)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if SYSTEM_POOL in self.pools:
            raise ValueError(f"the pool name {SYSTEM_POOL!r} is taken; choose another")
        if sum(pool.training for pool in self.pools.values()) > 1:
            raise ValueError("several pools have `training: true`; keep it on one")
        if self.system_pool.machine.gpus:
            raise ValueError("system_vm_size has a GPU, which system pods cannot use; put it under pools")
        if self.network.prefixlen > 24 or self.network.overlaps(POD_RANGE) or self.network.overlaps(SERVICE_RANGE):
            raise ValueError(f"network must be a /24 or larger, outside {POD_RANGE} and {SERVICE_RANGE}")
        if self.allowed_subnets and self.allowed_from is None:
            raise ValueError("allowed_subnets has no effect with `allowed_from: anywhere`; remove it")
        if self.alert_emails and not self.monitoring:
            raise ValueError("alert_emails has no effect without `monitoring: true`; set it")
        return self


def check_public_name(model: str) -> None:
    """Azure reserves some words in the name of anything that gets a public address."""
    if re.search(r"^login|microsoft|windows|xbox", model):
        raise UserError(
            f"models.{model}: Azure refuses public names with login, microsoft, windows or xbox. Rename the model."
        )

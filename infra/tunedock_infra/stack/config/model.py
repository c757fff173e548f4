"""The settings under `models.NAME`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from tunedock.engines import Engine
from tunedock.manifest import Precision
from tunedock.runtime import Batching
from tunedock.schema import Schema
from tunedock_infra.stack.config.fields import HostName, Range, Text
from tunedock_infra.stack.instances import INSTANCES
from tunedock_infra.stack.machines import check_vm_size

Replicas = Annotated[int, Field(ge=1, le=1000)]


class Canary(Schema):
    release: Path
    percent: Annotated[float, Field(ge=0, le=100)] = 10
    """The share of requests that this release answers."""
    replicas: Replicas = 1


class ModelConfig(Batching):
    release: Path
    """The release file, relative to `Pulumi.yaml`."""
    workers: Annotated[int, Field(ge=1, le=64)] | None = None  # type: ignore[assignment, unused-ignore]
    """Model processes in each replica. Unset, they follow from its cores."""
    engine: Literal["auto", Engine] = "auto"
    """What runs a generator. `auto` takes vLLM on a whole GPU where it can run and fits."""
    precision: Literal["auto", Precision] = "auto"
    """`auto` takes the fastest that passed the gate and suits the hardware."""
    replicas: Annotated[int, Field(ge=0, le=1000)] = 1
    """The number of pods, or with `max_replicas` the fewest. 0 parks the model and its canary."""
    max_replicas: Replicas | None = None
    """Turns on autoscaling."""
    target_in_flight: PositiveFloat = 8
    """Autoscaling adds pods to keep this many requests queued or running in each."""
    cpu: Annotated[float, Field(ge=0.01)] | None = None
    """Cores reserved for each pod, and shared out as its workers' threads. Unset, one for each worker."""
    memory_gib: PositiveFloat | None = None
    """Each pod's memory. Unset, it follows from the archive's size and the number of workers."""
    pool: Text | None = None
    """On Azure, the pool to run in. Unset, the only one, or with none the system nodes."""
    gpu: bool | None = None
    """Gives each pod one `nvidia.com/gpu`. Unset, it has one if its pool does."""
    gpus: PositiveInt | None = None
    """Splits a generator over this many of a node's GPUs, which takes vLLM."""
    gpu_share: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of that GPU's memory that a pod fits into. Unset, all of it, or its pool's time slice."""
    vm_size: Annotated[str, AfterValidator(lambda size: check_vm_size(size, INSTANCES))] | None = None
    """On the azureml target, each replica's VM."""
    exposure: Literal["private", "internal", "public"] = "private"
    """Who can connect: the cluster, its network, or the internet."""
    source_ranges: list[Range] = Field(default_factory=list)
    """The only addresses that may connect to an `internal` or `public` model."""
    hostname: HostName | None = None
    """A DNS name of yours for the model, which goes into its URL and its certificate."""
    rollout: Literal["surge", "replace"] = "surge"
    """`replace` stops a pod before it starts the next, which needs no spare GPU."""
    rollout_timeout_seconds: Annotated[int, Field(ge=30)] | None = None
    """How long `pulumi up` waits for new pods. Unset, 10 minutes, or on Azure 30, and more for a large model."""
    canary: Canary | None = None

    @property
    def wants_gpu(self) -> bool | None:
        """None if it will take either kind of node."""
        return True if self.gpus else self.gpu

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.max_replicas is not None and self.max_replicas < self.replicas:
            raise ValueError(f"max_replicas ({self.max_replicas}) is below replicas ({self.replicas}); raise it")
        if self.exposure == "private" and (self.source_ranges or self.hostname):
            raise ValueError("source_ranges and hostname have no effect on a private model; set exposure")
        if self.gpus and self.gpu is False:
            raise ValueError(f"gpus is {self.gpus}, and gpu is false; remove one")
        return self

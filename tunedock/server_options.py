"""How `serve` listens, and whom it answers."""

import ipaddress
import os
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from tunedock.engines import Engine
from tunedock.errors import UserError
from tunedock.manifest import Precision
from tunedock.runtime import KEYS_VARIABLE, Batching, split_keys

Port = Annotated[int, Field(ge=0, le=65535)]


class ServerOptions(Batching):
    """Each field is an option of `serve`."""

    workers: Annotated[int, Field(ge=1, le=64)] | None = None  # type: ignore[assignment]
    """Model processes, each with its own copy of the weights. Unset, they are fitted to the cores and memory."""
    threads: PositiveInt | None = None
    """Threads for each worker. Unset, its share of the cores."""
    memory_mib: PositiveInt | None = None
    """What a generator fits its KV cache into, with all else. Unset, the container's limit, or half of what is free."""
    gpu_share: Annotated[float, Field(gt=0, le=1)] = 1
    """The share of the GPU's memory that this server may take, where several have the same GPU."""
    engine: Literal["auto", Engine] = "auto"
    """What runs a generator: embedded, vllm, or auto (vLLM if it is installed, has a whole GPU and knows the model)."""
    gpus: PositiveInt = 1
    """Splits a generator over this many GPUs, which takes vLLM."""
    precision: Literal["auto", Precision] = "auto"
    """auto (the fastest that passed the gate and suits this machine), float32, bfloat16, float16 or int8."""
    host: str = "127.0.0.1"
    """Any address other than loopback needs a key."""
    port: Port = 8080
    """0 takes a free one."""
    metrics_port: Port | None = None
    """Also gives /metrics on this port, without a key."""
    keys_file: Path | None = None
    """A file of API keys, separated by commas or lines, besides those in TUNEDOCK_API_KEYS."""
    no_auth: bool = False
    """Serves any address without a key. Only for use behind a proxy that authenticates every caller."""
    tls_certificate: Path | None = None
    """A PEM certificate chain, which turns TLS on."""
    tls_key: Path | None = None
    """Its PEM private key."""
    tls_port: Port | None = None
    """Serves TLS on this port, and leaves the other plain."""
    canary_url: Annotated[str, Field(pattern="^https?://")] | None = None
    """Another tunedock server with the same name and keys, which gets a share of the requests."""
    canary_percent: Annotated[float, Field(ge=0, le=100)] = 10
    """That share."""
    max_queue: PositiveInt = 256
    """With this many requests waiting, the next gets 429."""
    max_wait_seconds: PositiveFloat = 15
    """A request that would wait longer than this for its turn gets 429."""
    client_seconds: PositiveFloat = 75
    """How long a connection may idle, or take over a request's headers, its body or reading the answer."""
    drain_seconds: Annotated[float, Field(ge=0)] = 0
    """After SIGTERM, goes on accepting requests for this long."""

    @cached_property
    def keys(self) -> list[str]:
        keys = split_keys(os.environ.get(KEYS_VARIABLE, ""))
        if self.keys_file is not None:
            from_file = split_keys(self.keys_file.read_text(encoding="utf-8-sig", errors="replace"))
            if not from_file:
                raise UserError(f"{self.keys_file} holds no key. Put at least one in it.")
            keys += from_file
        return keys

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.no_auth and self.keys:
            raise ValueError("--no-auth contradicts the keys that are set; remove one or the other")
        if not self.keys and not self.no_auth and not _is_loopback(self.host):
            raise ValueError(
                f"other machines can reach the host {self.host!r}, so it needs a key: "
                f"set {KEYS_VARIABLE} or pass --keys-file"
            )
        if (self.tls_certificate or self.tls_key or self.tls_port) and not (self.tls_certificate and self.tls_key):
            raise ValueError("TLS needs both --tls-certificate and --tls-key")
        return self


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

"""How `serve` listens, and whom it answers."""

import ipaddress
import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from tunedock.errors import UserError
from tunedock.runtime import KEYS_VARIABLE, Batching, split_keys

# TorchServe keeps the cause of a failed start to itself, so the worker writes it to the file that this names.
FAILURE_FILE_VARIABLE = "TUNEDOCK_FAILURE_FILE"

Port = Annotated[int, Field(ge=0, le=65535)]


class ServerOptions(Batching):
    host: str
    port: Port
    metrics_port: Port | None
    precision: Literal["float32"]
    threads: PositiveInt | None
    drain_seconds: Annotated[float, Field(ge=0)]
    keys: list[str] = Field(repr=False)

    @model_validator(mode="after")
    def _require_keys_beyond_loopback(self) -> Self:
        if not self.keys and not is_loopback(self.host):
            raise ValueError(
                f"other machines can reach the host {self.host!r}, so it needs a key: "
                f"set {KEYS_VARIABLE} or pass --keys-file"
            )
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_keys(keys_file: Path | None) -> list[str]:
    keys = split_keys(os.environ.get(KEYS_VARIABLE, ""))
    if keys_file is not None:
        from_file = split_keys(keys_file.read_text(encoding="utf-8-sig", errors="replace"))
        if not from_file:
            raise UserError(f"{keys_file} holds no key. Put at least one in it.")
        keys += from_file
    return keys

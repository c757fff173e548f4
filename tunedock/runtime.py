"""Settings that a stack hands to `tunedock serve`, with the defaults that both share."""

import re
from typing import Annotated

from pydantic import Field

from tunedock.errors import UserError
from tunedock.schema import Schema

KEYS_VARIABLE = "TUNEDOCK_API_KEYS"
# TorchServe keeps the cause of a failed start to itself, so the worker writes it to the file that this names.
FAILURE_FILE_VARIABLE = "TUNEDOCK_FAILURE_FILE"


class Batching(Schema):
    workers: Annotated[int, Field(ge=1, le=64)] = 1
    """Model processes, each with its own copy of the weights and an equal share of the cores."""
    batch_size: Annotated[int, Field(ge=1, le=256)] = 128
    """The most texts that a worker takes at once. A batch is also limited by its tokens."""
    batch_delay_ms: Annotated[int, Field(ge=0, le=10_000)] = 0
    """How long a request waits for others to join it while a worker is free. Under load, batches fill anyway."""


def split_keys(text: str) -> list[str]:
    """API keys are separated by commas or white space."""
    keys = re.findall(r"[^,\s]+", text)
    if not all(key.isascii() and key.isprintable() for key in keys):
        raise UserError("An API key holds a character that an HTTP header cannot carry. Use printable ASCII.")
    return keys

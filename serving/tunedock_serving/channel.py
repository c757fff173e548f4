"""Messages between the gateway and a worker, on a Unix socket in a private folder: a length, and then JSON."""

import asyncio
from typing import Any, BinaryIO

from pydantic_core import from_json, to_json

_LENGTH_BYTES = 4


def frame(message: object) -> bytes:
    content = to_json(message)
    return len(content).to_bytes(_LENGTH_BYTES) + content


def receive(file: BinaryIO) -> Any:
    """Raises EOFError when the other side has gone."""
    size = int.from_bytes(file.read(_LENGTH_BYTES))
    if not size or len(content := file.read(size)) < size:
        raise EOFError
    return from_json(content)


async def receive_async(reader: asyncio.StreamReader) -> Any:
    """Likewise."""
    return from_json(await reader.readexactly(int.from_bytes(await reader.readexactly(_LENGTH_BYTES))))

"""The other places that a target could give a model that it has refused."""

from collections.abc import Iterable
from typing import NamedTuple

from tunedock_infra.stack.machines import Machine

Changes = dict[str, object]
"""New values of settings, by their dotted paths. None removes one."""


class Option(NamedTuple):
    changes: Changes
    dollars_per_hour: float = 0
    """Of the new VM size, or 0 if it stays."""
    words: str = ""


def choices(path: str, values: Iterable[object]) -> list[Changes]:
    """Leaving a setting as it is, and then giving it each value."""
    return [{}, *({path: value} for value in values)]


def other_size(now: Machine, other: Machine, changes: Changes) -> Option:
    is_larger = (other.gpus * other.gpu_gib, other.memory_gib) > (now.gpus * now.gpu_gib, now.memory_gib)
    return Option(changes, other.dollars_per_hour, "a larger vm_size" if is_larger else "another vm_size")

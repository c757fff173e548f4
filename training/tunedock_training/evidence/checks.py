"""The release gate's findings about a faster precision."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Check(NamedTuple):
    passed: bool
    reason: str


def check_fall(
    exact: Mapping[str, float], scores: Mapping[str, float], names: Sequence[str], most: float = 0.005
) -> list[Check]:
    """For scores from 0 to 1: the one that fell most may have lost `most`."""
    if not (changes := {name: scores[name] - exact[name] for name in names if name in exact}):
        return []
    worst = min(changes, key=changes.__getitem__)
    reason = f"{worst} {changes[worst] * 100:+.2f} points ({-most * 100:+.1f} allowed)"
    return [Check(changes[worst] >= -most - 1e-9, reason)]

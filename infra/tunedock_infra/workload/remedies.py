"""Finding the settings under which a refused model would run, by trying them."""

import copy
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.workload.options import Changes, Option, choices

_REMOVABLE = ("workers", "precision", "engine", "gpu_share", "memory_gib", "cpu")


def remedy(name: str, config: ModelConfig, options: Sequence[Option], works: Callable[[Changes], bool]) -> str:
    """The fewest changes on the same VM size, and the cheapest other size that keeps what the model asks for."""
    key = f"models.{name}"
    splits = choices(f"{key}.gpus", (count for count in (None, 1, 2, 4, 8) if count != config.gpus))
    given = [f"{key}.{setting}" for setting in _REMOVABLE if getattr(config, setting) not in (None, "auto")]
    # Every subset would be too many to try. What need not go is put back afterwards.
    removals: list[Changes] = [dict.fromkeys(paths) for paths in ([], *([path] for path in given), given)]
    places: list[Changes] = [{}, *(option.changes for option in options if not option.dollars_per_hour)]
    tries = (place | split | removal for place, split, removal in itertools.product(places, splits, removals))
    here = next(filter(works, sorted(filter(None, tries), key=len)), None)

    sizes = sorted((each for each in options if each.dollars_per_hour), key=lambda each: each.dollars_per_hour)
    # A number of GPUs that was given is kept if any size allows it.
    rounds = list(itertools.product(removals, [splits[:1], splits[1:]] if config.gpus else [splits]))
    moves = (
        (size.words, size.changes | split | removal)
        # Beside a change on the same size, another size is worth naming only if it spares that change.
        for removal, counts in (rounds[:1] if here else rounds)
        for size in sizes
        for split in counts
    )
    spared = set(here or ())
    move = next((each for each in moves if not spared & set(each[1]) and works(each[1])), None)
    other = move and f"{move[0]}: {_in_words(_pruned(move[1], works))}"
    if here:
        words = _in_words(_pruned(here, works))
        return f"{words[0].upper()}{words[1:]}." + (f" Or choose {other}." if other else "")
    return f"Choose {other}." if other else "No setting or VM size of this target would run it."


def changed(values: Mapping[str, Any], changes: Changes) -> dict[str, Any]:
    """A stack's settings, with the changes made."""
    result = copy.deepcopy(dict(values))
    for path, value in changes.items():
        *groups, last = path.split(".")
        group = result
        for name in groups:
            group = group.setdefault(name, {})
        if value is None:
            group.pop(last, None)
        else:
            group[last] = value
    return result


def _pruned(changes: Changes, works: Callable[[Changes], bool]) -> Changes:
    """Without the removals that make no difference."""
    for path in list(changes):
        if changes[path] is None and works(fewer := {key: value for key, value in changes.items() if key != path}):
            changes = fewer
    return changes


def _in_words(changes: Changes) -> str:
    return " and ".join(
        f"remove `{path}`"
        if value is None
        else f"set `{path}: {value if isinstance(value, str) else json.dumps(value)}`"
        for path, value in changes.items()
    )

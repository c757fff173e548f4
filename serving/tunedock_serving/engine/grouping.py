"""Batches for models that pad."""

from collections.abc import Iterator, Sequence


def group_by_length(lengths: Sequence[int], budget: int, spare_padding: int) -> Iterator[list[int]]:
    """Groups positions of like length, so that no pass is over `budget` tokens or grows by much padding at once."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group:
            added_padding = (lengths[index] - lengths[group[-1]]) * len(group)
            if added_padding > spare_padding or lengths[index] * (len(group) + 1) > budget:
                yield group
                group = []
        group.append(index)
    if group:
        yield group

"""Which rows go into which micro-batch, on which device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tunedock_training.models.tokenization import Encoded


def shuffled_batches(lengths: NDArray[np.intp], size: int, seed: int, epoch: int) -> list[NDArray[np.intp]]:
    """Random batches. They depend only on the seed and the epoch, so a resumed run sees what was left."""
    order = np.random.default_rng([seed, epoch]).permutation(len(lengths))
    batches = [
        batch[np.argsort(-lengths[batch], kind="stable")] for batch in np.split(order, range(size, len(order), size))
    ]
    # The longest goes first, so that too little memory shows at once.
    batches.insert(0, batches.pop(int(np.argmax([lengths[batch[0]] for batch in batches]))))
    return batches


@dataclass
class MicroBatches:
    """One device's part of an epoch. Its losses are weighted so that each step has the gradient of one whole batch."""

    rows: Encoded
    batch_size: int
    accumulation: int
    seed: int
    rank: int
    devices: int
    epoch: int = 0
    skipped: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def after(self, done: int) -> Self:
        return replace(self, skipped=done)

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / self.batch_size) * self.accumulation - self.skipped

    def __iter__(self) -> Iterator[dict[str, Any]]:
        batches = shuffled_batches(self.rows.lengths, self.batch_size, self.seed, self.epoch)
        for batch in batches[self.skipped // self.accumulation :]:
            # Gradients are averaged over devices.
            weight = self.devices / int(self.rows.counts[batch].sum())
            for part in np.array_split(batch, self.accumulation * self.devices)[self.rank :: self.devices]:
                # Every device has to run every micro-batch, even when the last batch has no row left for it.
                yield {"rows": part, "weight": weight} if len(part) else {"rows": batch[-1:], "weight": 0.0}

"""What `serve` allows one worker."""

import math
from typing import NamedTuple


class Limits(NamedTuple):
    memory_mib: int | None = None
    gpu_share: float = 1
    max_wait_seconds: float = math.inf

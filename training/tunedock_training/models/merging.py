"""Merging a PEFT adapter into its base model, with one layer at a time in float32."""

import warnings
from typing import Any

from peft.tuners.tuners_utils import BaseTunerLayer

from tunedock_serving.engine.stored_weights import StoredWeight, keep_as_stored, make_plain
from tunedock_serving.predictors.storage import round_to


def merge_and_unload(adapted: Any) -> Any:
    for layer in adapted.modules():
        if isinstance(layer, BaseTunerLayer) and isinstance(weight := layer.get_base_layer().weight, StoredWeight):
            stored, like = weight.data, weight.like
            make_plain(weight, stored.to(like))
            layer.merge()
            # The file is mapped privately, so this replaces its pages in memory and leaves it as it is.
            weight.data = stored.copy_(round_to(weight.data, stored.dtype))
            keep_as_stored(weight, like)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About the layers that are merged by now.
        return adapted.merge_and_unload()

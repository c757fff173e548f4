"""Bidirectional attention, over all of a text or in a sliding window."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_QUERY_BLOCK = 128


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, window: int | None) -> Tensor:
    """Each is texts by heads by tokens by width. With a `window`, `mask` can only mark the keys that are real."""
    if window is None or keys.shape[2] <= window + 1:
        return scaled_dot_product_attention(queries, keys, values, mask)
    positions, blocks = torch.arange(keys.shape[2], device=keys.device), []
    # A block at a time, so that time and memory grow with a text's length and not with its square.
    for start in range(0, queries.shape[2], _QUERY_BLOCK):
        asking = slice(start, min(start + _QUERY_BLOCK, queries.shape[2]))
        near = slice(max(0, start - window), asking.stop + window)
        distances = (positions[asking, None] - positions[near]).abs()
        # A padding token attends to itself, since attending to nothing gives NaN.
        seen = distances <= window if mask is None else (distances <= window) & mask[..., near] | (distances == 0)
        blocks.append(scaled_dot_product_attention(queries[:, :, asking], keys[:, :, near], values[:, :, near], seen))
    return torch.cat(blocks, 2)

"""For GPUs, where starting kernels costs more than padding: batches of a few fixed shapes, each one CUDA graph."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from tunedock_serving.engine.encoder import Encoder
from tunedock_serving.engine.grouping import group_by_length

_PASS_TOKENS = 16384
_MOST_TEXTS = 256


class Padded:
    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self._encoder, self._device = encoder, device
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self._pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None

    def __call__(self, texts: Sequence[Sequence[int]]) -> Tensor:
        order, parts = [], []
        for group in group_by_length([len(ids) for ids in texts], _PASS_TOKENS // 8, _PASS_TOKENS):
            for start in range(0, len(group), _MOST_TEXTS):
                parts.append(self._pass([texts[index] for index in group[start : start + _MOST_TEXTS]]))
            order += group.tolist()
        return torch.cat(parts)[np.argsort(order)]

    def _pass(self, texts: list[Sequence[int]]) -> Tensor:
        # Ids, positions and whether a token is real. A filler text has one real token, or it would attend to nothing.
        inputs = np.zeros((3, _round_up(len(texts)), _round_up(max(16, *map(len, texts)))), np.int64)
        inputs[2, :, 0] = 1
        for at, ids in enumerate(texts):
            inputs[:, at, : len(ids)] = ids, self._encoder.positions(ids), np.ones(len(ids))
        tensor = torch.from_numpy(inputs).to(self._device)
        return (self._compute(tensor) if self._pool is None else self._replay(tensor))[: len(texts)].clone()

    def _compute(self, inputs: Tensor) -> Tensor:
        ids, positions, real = inputs
        return self._encoder(ids.flatten(), positions.flatten(), _PaddedLayout(real.bool()))

    def _replay(self, inputs: Tensor) -> Tensor:
        with torch.cuda.device(self._device):
            if inputs.shape not in self._graphs:
                self._compute(inputs)  # Kernels set themselves up in their first run, which cannot be recorded.
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, pool=self._pool):
                    outputs = self._compute(inputs)
                self._graphs[inputs.shape] = graph, inputs, outputs
            graph, recorded_inputs, outputs = self._graphs[inputs.shape]
            recorded_inputs.copy_(inputs)
            graph.replay()
            return outputs


def _round_up(size: int) -> int:
    """To the next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if power * 3 // 4 >= size else power


class _PaddedLayout:
    def __init__(self, real: Tensor) -> None:
        self._real = real

    def first(self, rows: Tensor) -> Tensor:
        return self._by_text(rows)[:, 0].contiguous()

    def mean(self, rows: Tensor) -> Tensor:
        return (self._by_text(rows) * self._real[..., None]).sum(1) / self._real.sum(1, keepdim=True)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, cls_only: bool, bias: Tensor | None) -> Tensor:
        queries, keys, values = (self._by_text(rows).transpose(1, 2) for rows in (queries, keys, values))
        mask = self._real[:, None, None]
        if bias is not None:
            mask = torch.where(mask, bias[:, :, : queries.shape[2], : keys.shape[2]], -torch.inf)
        attended = scaled_dot_product_attention(queries, keys, values, mask)
        return attended.transpose(1, 2).flatten(0, 1)

    def _by_text(self, rows: Tensor) -> Tensor:
        return rows.reshape(len(self._real), -1, *rows.shape[1:])

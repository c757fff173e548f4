"""For GPUs, where starting kernels costs more than padding: batches of a few fixed shapes, each one CUDA graph."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tunedock_serving.engine.attention import attention
from tunedock_serving.engine.encoder import Encoder
from tunedock_serving.engine.grouping import group_by_length

_PASS_TOKENS = 16384
_MOST_TEXTS = 256
_SHORTEST = 16
# A larger pass takes longer on the GPU than its kernels take to launch.
_GRAPH_TOKENS = 8192


class Padded:
    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self._encoder, self._device = encoder, device
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    @torch.inference_mode()
    def capture_graphs(self, max_length: int) -> None:
        """One for each shape of a small batch. A shape that has none runs eagerly."""
        lengths = {_round_up(length) for length in range(_SHORTEST, max(_SHORTEST, max_length) + 1)}
        shapes = {
            (_round_up(count), length)
            for length in lengths
            for count in range(1, min(_MOST_TEXTS, max(1, _GRAPH_TOKENS // length)) + 1)
        }
        with torch.cuda.device(self._device):
            pool = torch.cuda.graph_pool_handle()
            # The largest goes first, so that the others fit into the memory that it takes.
            for shape in sorted(shapes, key=math.prod, reverse=True):
                inputs = torch.zeros((3, *shape), dtype=torch.int64, device=self._device)
                inputs[2] = 1
                self._compute(inputs)  # Kernels set themselves up in their first run, which cannot be recorded.
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, pool=pool):
                    outputs = self._compute(inputs)
                self._graphs[inputs.shape] = graph, inputs, outputs

    def drop_graphs(self) -> None:
        self._graphs.clear()

    def __call__(self, texts: Sequence[Sequence[int]]) -> Tensor:
        order, parts = [], []
        for group in group_by_length([len(ids) for ids in texts], _PASS_TOKENS // 8, _PASS_TOKENS):
            for start in range(0, len(group), _MOST_TEXTS):
                parts.append(self._pass([texts[index] for index in group[start : start + _MOST_TEXTS]]))
            order += group.tolist()
        return torch.cat(parts)[torch.from_numpy(np.argsort(order))]

    def _pass(self, texts: list[Sequence[int]]) -> Tensor:
        # Ids, positions and whether a token is real. A filler text has one real token, or it would attend to nothing.
        inputs = np.zeros((3, _round_up(len(texts)), _round_up(max(_SHORTEST, *map(len, texts)))), np.int64)
        inputs[2, :, 0] = 1
        for at, ids in enumerate(texts):
            inputs[:, at, : len(ids)] = np.array([ids, self._encoder.positions(ids), np.ones(len(ids), np.int64)])
        tensor = torch.from_numpy(inputs)
        if tensor.shape not in self._graphs:
            return self._compute(tensor.to(self._device))[: len(texts)]
        graph, recorded_inputs, outputs = self._graphs[tensor.shape]
        with torch.cuda.device(self._device):
            recorded_inputs.copy_(tensor)
            graph.replay()
            return outputs[: len(texts)].clone()

    def _compute(self, inputs: Tensor) -> Tensor:
        ids, positions, real = inputs
        return self._encoder(ids.flatten(), positions.flatten(), _PaddedLayout(real.bool()))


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

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        cls_only: bool,
        bias: Tensor | None = None,
        window: int | None = None,
    ) -> Tensor:
        queries, keys, values = (self._by_text(rows).transpose(1, 2) for rows in (queries, keys, values))
        mask = self._real[:, None, None]
        if bias is not None:
            mask = torch.where(mask, bias[:, :, : queries.shape[2], : keys.shape[2]], -torch.inf)
        attended = attention(queries, keys, values, mask, window)
        return attended.transpose(1, 2).flatten(0, 1)

    def _by_text(self, rows: Tensor) -> Tensor:
        return rows.reshape(len(self._real), -1, *rows.shape[1:])

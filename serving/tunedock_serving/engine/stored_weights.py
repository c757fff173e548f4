"""A large model's matrices stay as they are stored, and each operator converts only what it is about to read.

So arithmetic in float32 takes no float32 copy of the model, and a GPU can run one that it cannot hold.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from tunedock_serving.engine.linears import has_kernels

# A processor's cache holds this many float32 numbers from their conversion until their use.
_PART_WEIGHTS = {"cpu": 2**20, "cuda": 2**26}
_REPORTED = {Tensor.dtype.__get__: "dtype", Tensor.device.__get__: "device", Tensor.is_cuda.__get__: "is_cuda"}  # type: ignore[attr-defined]
_VIEWS = {Tensor.__getitem__, Tensor.t, Tensor.transpose, Tensor.T.__get__, Tensor.mT.__get__}  # type: ignore[attr-defined]
_PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "addmm", "einsum", "conv1d", "_grouped_mm"}


class StoredWeight(nn.Parameter):
    """It reports the type and device of `like`, and its `data` has the true ones. No gradient reaches it."""

    like: Tensor

    @classmethod
    def over(cls, data: Tensor, like: Tensor) -> StoredWeight:
        weight = cls(data, requires_grad=False)
        weight.like = like
        return weight

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _REPORTED:
            return getattr(args[0].like, _REPORTED[function])
        if function is functional.linear and isinstance(args[1], cls):
            return _linear(*args, **kwargs)
        if function is functional.embedding:
            ids, table = args[0], args[1].data
            return table[ids.to(table.device)].to(args[1].like)
        if function in _VIEWS and isinstance(args[0], cls):
            return cls.over(function(args[0].data, *args[1:], **kwargs), args[0].like)
        if getattr(function, "__name__", "") in _PRODUCTS:
            return function(*(each.data.to(each.like) if isinstance(each, cls) else each for each in args), **kwargs)
        return cast(Any, nn.Parameter).__torch_function__(function, types, args, kwargs)


def _linear(rows: Tensor, weight: StoredWeight, bias: Tensor | None = None) -> Tensor:
    kind = rows.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
    with torch.autocast(kind, enabled=False):
        product: Tensor = _Product.apply(rows.to(dtype), weight.data)
    return product if bias is None else product + bias.to(dtype)


class _Product(torch.autograd.Function):
    """Autograd would keep each converted part until the backward pass."""

    @staticmethod
    def forward(context: Any, rows: Tensor, matrix: Tensor) -> Tensor:
        is_native = rows.is_cuda or has_kernels(rows.dtype)
        is_ready = is_native and (matrix.dtype, matrix.device) == (rows.dtype, rows.device)
        context.parts = (
            (matrix,) if is_ready else matrix.split(max(1, _PART_WEIGHTS[rows.device.type] // rows.shape[-1]))
        )
        # What 16-bit hardware computes: rounded inputs, a float32 sum and a rounded result.
        wide = rows if is_native else rows.float()
        products = [functional.linear(wide, part.to(rows).to(wide)) for part in context.parts]
        return torch.cat(products, -1).to(rows.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        shares = gradient.flatten(0, -2).split([len(part) for part in context.parts], 1)
        total = gradient.new_zeros(len(shares[0]), context.parts[0].shape[1])
        for share, part in zip(shares, context.parts, strict=True):
            total.addmm_(share, part.to(share))
        return total.view(*gradient.shape[:-1], -1), None


def keep_as_stored(weight: nn.Parameter, like: Tensor) -> None:
    """In place, like the rest of this module, so that tied weights stay tied."""
    weight.__class__ = StoredWeight
    cast(StoredWeight, weight).like = like


def make_plain(weight: nn.Parameter, data: Tensor) -> None:
    if isinstance(weight, StoredWeight):
        weight.__class__ = nn.Parameter  # type: ignore[assignment]
    weight.data = data


def is_large(module: nn.Module) -> bool:
    return any(isinstance(weight, StoredWeight) for weight in module.parameters())


def streamed_bytes(module: nn.Module) -> int:
    """Of the weights that go from main memory to the GPU at each use."""
    stored = (weight for weight in module.parameters() if isinstance(weight, StoredWeight))
    return sum(weight.data.nbytes for weight in stored if weight.data.device != weight.device)


def place(module: nn.Module, device: str, dtype: torch.dtype = torch.float32, *, resident: bool = True) -> None:
    """Has `module` compute in `dtype` on `device`. Stored weights move there as far as they fit, if `resident`."""
    like = torch.empty(0, dtype=dtype, device=device)
    room = _gpu_room(like.device) if like.is_cuda and resident else 0
    for weight in module.parameters():
        if not isinstance(weight, StoredWeight):
            if weight.is_floating_point():
                weight.data = weight.data.to(like)
            continue
        weight.like, data = like, weight.data
        if data.device != like.device and (data.is_cuda or (room := room - data.nbytes) >= 0):
            weight.data = data = data.to(like.device)
        if data.is_cuda and dtype != torch.float32:
            make_plain(weight, data.to(dtype))
    # Buffers, such as RoPE's frequencies, need all of their bits.
    for part in module.modules():
        for name, buffer in part.named_buffers(recurse=False):
            setattr(part, name, buffer.to(like.device))


def _gpu_room(device: torch.device) -> int:
    """An eighth of the memory is left for activations."""
    free, total = torch.cuda.mem_get_info(device)
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device) - total // 8

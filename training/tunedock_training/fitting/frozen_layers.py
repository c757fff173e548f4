"""Frozen layers give the same output in every epoch and trial, so each text goes through them only once."""

import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tunedock_serving.engine.architectures import layers_of
from tunedock_serving.patches import replace_forward

_MOST_BYTES = 16 * 2**30


def disable_dropout(model: Any, frozen: list[nn.Module]) -> None:
    """In the frozen layers and the embeddings, so that their outputs can be cached."""
    learning = {module for layer in list(layers_of(model))[len(frozen) :] for module in layer.modules()}
    others = [module for module in model.base_model.modules() if module not in learning]

    def switch_to_eval(*_: Any) -> None:
        for module in others:
            module.training = False

    # Trainer switches the whole model back to training mode before each step.
    model.base_model.eval().register_forward_pre_hook(switch_to_eval)


class FrozenOutputs:
    """Hidden states by text, in a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="tunedock-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[bytes, tuple[int, int]] = {}
        self._room = min(_MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)

    def attach(self, model: Any, frozen: list[nn.Module], dtype: torch.dtype) -> None:
        """Does nothing to an architecture whose layers pass on more than their hidden states, such as T5's."""
        if _needs_gradient(model, frozen[-1]):
            return
        cached = _CachedForward(self, len(frozen), dtype)
        hook = model.base_model.register_forward_pre_hook(cached.begin, with_kwargs=True)
        plain = {layer: layer.forward for layer in frozen}
        for layer in frozen:
            replace_forward(layer, partial(cached.through, plain[layer], layer is frozen[-1]))
        if not _is_deterministic(model):
            hook.remove()
            for layer in frozen:
                replace_forward(layer, plain[layer])

    def read(self, keys: list[bytes], dtype: torch.dtype) -> list[Tensor] | None:
        if not all(key in self._places for key in keys):
            return None
        contents = (bytearray(os.pread(self._file.fileno(), *self._places[key])) for key in keys)
        return [torch.frombuffer(content, dtype=dtype) for content in contents]

    def write(self, key: bytes, states: Tensor) -> None:
        offset, content = self._file.tell(), states.contiguous().view(torch.uint8).numpy().tobytes()
        wanted = key not in self._places and offset + len(content) <= self._room
        if wanted and self._file.write(content) == len(content):
            self._places[key] = len(content), offset


class _CachedForward:
    def __init__(self, store: FrozenOutputs, depth: int, dtype: torch.dtype) -> None:
        self._store = store
        self._depth = depth
        self._dtype = torch.float32 if dtype == torch.float32 else torch.bfloat16
        self._example: Any = None
        """What the last frozen layer returned when it last ran."""

    def begin(self, _: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        ids = (arguments[0] if arguments else options["input_ids"]).cpu().numpy()
        self._lengths = options["attention_mask"].sum(1).tolist()
        self._keys = [
            hashlib.blake2b(row[:length].tobytes(), digest_size=16, salt=b"%d" % self._depth).digest()
            for row, length in zip(ids, self._lengths, strict=True)
        ]
        self._known = None if self._example is None else self._store.read(self._keys, self._dtype)

    def through(self, forward: Callable[..., Any], last: bool, states: Tensor, *arguments: Any, **options: Any) -> Any:
        if self._known is None:
            with torch.no_grad():
                result = forward(states, *arguments, **options)
            if not last:
                return result
            self._example, states = result, _states(result).to(self._dtype)
            for key, length, row in zip(self._keys, self._lengths, states.cpu(), strict=True):
                self._store.write(key, row[:length])
        elif last:
            rows = [row.view(-1, _states(self._example).shape[-1]) for row in self._known]
            states = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        if last:
            states = states.to(_states(self._example))
        return states if isinstance(self._example, Tensor) else (states, *[None] * (len(self._example) - 1))


def _states(result: Any) -> Tensor:
    states: Tensor = result if isinstance(result, Tensor) else result[0]
    return states


def _needs_gradient(model: Any, layer: nn.Module) -> bool:
    """DeBERTa's layers, for one, share a table of positions that is outside them and may be learning."""
    results = []
    with layer.register_forward_hook(lambda _, __, result: results.append(_states(result).requires_grad)):
        return _trial_pass(model) is None or any(results)


@torch.no_grad()
def _is_deterministic(model: Any) -> bool:
    first, again = _trial_pass(model), _trial_pass(model)
    return first is not None and again is not None and torch.equal(first, again)


def _trial_pass(model: Any) -> Tensor | None:
    ids = torch.arange(4, 12, device=model.device)[None]
    try:
        return _states(model.base_model(input_ids=ids, attention_mask=torch.ones_like(ids)))
    except AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError:
        return None

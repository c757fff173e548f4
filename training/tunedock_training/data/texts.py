"""Texts kept in a temporary file, so that memory does not grow with their size."""

import hashlib
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterator, Sequence
from typing import Self, overload

import numpy as np
from numpy.typing import NDArray

from tunedock_training.data.columns import fold


class TextFile:
    """Append, then call `texts`. The file has no name, and goes when this does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="tunedock-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])
        self._keys = bytearray()

    def append(self, text: str) -> None:
        self._offsets.append(self._offsets[-1] + self._file.write(text.encode()))
        self._keys += hashlib.blake2b(fold(text).encode(), digest_size=8).digest()

    def read(self, number: int) -> str:
        start = self._offsets[number]
        return os.pread(self._file.fileno(), self._offsets[number + 1] - start, start).decode()

    def texts(self) -> Texts:
        self._file.flush()
        keys = np.frombuffer(self._keys, dtype="<u8")
        return Texts(self, np.arange(len(keys)), keys)


class Texts(Sequence[str]):
    def __init__(self, file: TextFile, numbers: NDArray[np.intp], keys: NDArray[np.uint64]) -> None:
        self._file = file
        self._numbers = numbers
        self.keys = keys
        """A hash of each text, equal for those that differ only in case or spacing."""

    def take(self, which: slice | NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        return type(self)(self._file, self._numbers[which], self.keys[which])

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[str]:
        return map(self._file.read, self._numbers)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        return list(self.take(index)) if isinstance(index, slice) else self._file.read(self._numbers[index])

"""Arrays that are far larger than the memory behind them: mapped files, broadcasts and windows."""

import mmap
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from mgsolve.backends.protocol import Array, on_gpu
from mgsolve.flow import snapshots
from mgsolve.flow.arrays import layer_name

_SAMPLES = 64


def from_array(array: Array, chunks: Any, to_gpu: bool) -> da.Array:
    """As Dask's, which copies and hashes every entry, but a view is expanded chunk by chunk.

    A large array becomes a snapshot, which with ``to_gpu`` may lie on this process's GPU.
    """
    gpu = on_gpu(array)
    source = _source(array, gpu) if array.size > 1 else None
    # Naming a CuPy array by its contents would copy it to the host, and a file's would read it.
    unnamed = gpu or isinstance(source, _Mapped)
    if source is None and not gpu and array.nbytes >= snapshots.LARGE_BYTES:
        return snapshots.from_array(array, chunks, to_gpu)
    if source is None:
        return da.from_array(array, chunks, name=False if unnamed else None, asarray=False)
    name = False if unnamed else layer_name("view", source, array.shape, chunks)
    view = _Broadcast(source, array.shape, array.dtype, array.ndim)
    meta = meta_from_array(array).copy()
    return da.from_array(view, chunks, name=name, asarray=False, fancy=False, meta=meta)


def _source(array: Array, gpu: bool) -> Any:
    """The least from which ``array`` can be broadcast, or None if it is an ordinary array."""
    core = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    if not gpu:
        if (file := _mapping(core)) is not None:
            return _Mapped(core, file)
        low, high = byte_bounds(core)
        if high - low < core.nbytes:
            lowest = core[tuple(slice(-1, None) if x < 0 else slice(1) for x in core.strides)]
            memory = as_strided(lowest.reshape(1).view(np.uint8), (high - low,), (1,)).copy()
            return _Strided(memory, core.ctypes.data - low, core.shape, core.strides, core.dtype)
    return core.copy() if core.size < array.size else None


def _mapping(array: Any) -> np.memmap | None:
    while array is not None:
        base = getattr(array, "base", None)
        if isinstance(array, np.memmap) and isinstance(base, mmap.mmap):
            return array
        array = base
    return None


@dataclass(frozen=True, eq=False)
class _Broadcast:
    """What Dask slices, as it would a Zarr array."""

    source: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim: int

    def __getitem__(self, index: Any) -> Array:
        return np.broadcast_to(self.source, self.shape)[index].copy()


@dataclass(frozen=True, eq=False)
class _Strided:
    """An array laid over some bytes, or over the file that ``memory`` names."""

    memory: np.ndarray | str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        try:
            memory = np.memmap(self.memory, mode="r") if type(self.memory) is str else self.memory
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"The np.memmap's file {self.memory} is not on this worker; put it on a file "
                "system that the workers share, or pass np.array(a) to send its data."
            ) from error
        return np.ndarray(self.shape, self.dtype, np.asarray(memory), self.offset, self.strides)


@dataclass(frozen=True, eq=False)
class _Mapped:
    """A view of a mapped file. It travels as its place in the file, if the file still holds it."""

    view: np.ndarray
    file: np.memmap

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.view

    def __reduce__(self) -> tuple[Any, ...]:
        view, file = self.view, self.file
        if file.filename and file.mode != "c":
            file.flush()
            offset = file.offset + view.ctypes.data - file.ctypes.data
            place = str(file.filename), offset, view.shape, view.strides, view.dtype
            some = np.unravel_index(np.linspace(0, view.size - 1, _SAMPLES, dtype=int), view.shape)
            with suppress(OSError, TypeError, ValueError):  # It is gone, or shorter than it was.
                if np.asarray(_Strided(*place))[some].tobytes() == view[some].tobytes():
                    return _Strided, place
        return np.asarray, (view,)

"""Large NumPy arrays as input: copied on all cores at the call, and shared with local workers.

A chunk is normally pickled with its data. A graph that goes to a scheduler in this process instead
carries the chunk's place in a block of shared memory, which the workers on this machine map. The
scheduler's tasks keep that block alive, so a lost chunk can be read again.

Without a cluster, a matrix may be copied straight to the GPU. Its chunks are then CuPy arrays
although the Dask array says NumPy, so it may only be given to kernels.
"""

from __future__ import annotations

import mmap
import os
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.task_spec import Task

from mgsolve.backends import copy_to_spare_gpu, move
from mgsolve.backends.host.pieces import copy_on_threads
from mgsolve.backends.protocol import Array
from mgsolve.flow.arrays import Layer, blocks

LARGE_BYTES = 16 << 20
CAN_SHARE = hasattr(os, "memfd_create")


class Parcel:
    """The snapshots of one graph, which are kept alive until the scheduler has unpickled it."""

    def __init__(self, waiting: set[Parcel]) -> None:
        self.name, self.snapshots = uuid.uuid4().hex, dict[str, _Snapshot]()
        self._waiting = waiting
        _parcels[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, (self.name,)

    def add(self, snapshot: _Snapshot) -> None:
        self.snapshots[snapshot.name] = snapshot
        self._waiting.add(self)

    def received(self) -> None:
        self._waiting.discard(self)


_parcels: weakref.WeakValueDictionary[str, Parcel] = weakref.WeakValueDictionary()
_sending: ContextVar[Parcel | None] = ContextVar("sending", default=None)


@contextmanager
def shared(waiting: set[Parcel]) -> Iterator[None]:
    """Pickle snapshots for a scheduler in this process. ``waiting`` holds them on the way."""
    token = _sending.set(Parcel(waiting))
    try:
        yield
    finally:
        _sending.reset(token)


def from_array(array: np.ndarray, chunks: Any, to_gpu: bool) -> da.Array:
    """Make a Dask array of a copy. It gets a random name, since hashing is slower than copying."""
    snapshot = _Snapshot(array, to_gpu)
    chunks = normalize_chunks(chunks, array.shape, dtype=array.dtype)
    keys = ((snapshot.name, *index) for index in blocks(chunks))
    tasks = {
        key: Task(key, _read, _Chunk(snapshot, index))
        for key, index in zip(keys, slices_from_chunks(chunks), strict=True)
    }
    return Layer.on(snapshot.name, tasks).array(chunks, array.dtype)


def _read(chunk: Any) -> Array:
    return chunk.snapshot.array[chunk.index] if isinstance(chunk, _Chunk) else np.asarray(chunk)


class _Snapshot:
    def __init__(self, array: np.ndarray, to_gpu: bool) -> None:
        self.name, self.path = f"array-{uuid.uuid4().hex}", ""
        self.array: Array = copy_to_spare_gpu(array) if to_gpu else None
        if self.array is None:
            self.array = np.empty_like(array)
            copy_on_threads(self.array, array)

    def share(self) -> None:
        """Move the data into shared memory, unless they are there already."""
        if self.path:
            return
        file, old = os.memfd_create(self.name), move(self.array, gpu=False)
        weakref.finalize(self, os.close, file)
        os.ftruncate(file, old.nbytes)
        new = np.ndarray(old.shape, old.dtype, mmap.mmap(file, old.nbytes), 0, old.strides)
        copy_on_threads(new, old)
        self.array, self.path = new, f"/proc/{os.getpid()}/fd/{file}"


@dataclass(frozen=True, eq=False)
class _Chunk:
    """A part of a snapshot. One that a scheduler holds is always pickled ``by_path``."""

    snapshot: _Snapshot
    index: tuple[slice, ...]
    by_path: bool = False

    def __dask_tokenize__(self) -> Any:
        return self.snapshot.name, self.index

    def __reduce__(self) -> tuple[Any, ...]:
        snapshot, whole = self.snapshot, self.snapshot.array
        if self.by_path:
            layout = whole.shape, whole.dtype, whole.strides
            return _Mapped, (snapshot.name, snapshot.path, *layout, self.index)
        if parcel := _sending.get():
            snapshot.share()
            parcel.add(snapshot)
            return _receive, (parcel, snapshot.name, self.index)
        return np.asarray, (move(whole[self.index], gpu=False),)


def _open(name: str) -> Parcel:
    (parcel := _parcels[name]).received()
    return parcel


def _receive(parcel: Parcel, name: str, index: tuple[slice, ...]) -> _Chunk:
    return _Chunk(parcel.snapshots[name], index, by_path=True)


@dataclass(frozen=True, eq=False)
class _Mapped:
    """What a worker gets in place of a chunk."""

    name: str
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...]
    index: tuple[slice, ...]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        with suppress(OSError), open(self.path, "rb") as file:
            if self.name in os.readlink(f"/proc/self/fd/{file.fileno()}"):  # Numbers are reused.
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                return np.ndarray(self.shape, self.dtype, memory, 0, self.strides)[self.index]
        raise OSError(
            f"This worker cannot read the client's shared memory at {self.path}; run it as the "
            "same user and in the same container, or pass da.from_array(a) to send the data."
        )

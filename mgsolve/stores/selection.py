"""Which matrices of a chunked stack an index picks, and from which chunks."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from dask.base import is_dask_collection

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import on_gpu
from mgsolve.flow.arrays import Chunks, Layer, layer_name
from mgsolve.flow.budget import admit_tasks
from mgsolve.flow.record import kernel
from mgsolve.flow.retile import edges

Index = tuple[int, ...]


class _Run(NamedTuple):
    """Neighbours in the result that come from one chunk, along one axis."""

    chunk: int
    within: Any
    """An integer, an array of them, or None for the whole chunk."""
    size: int


@dataclass(frozen=True)
class Selection:
    axes: tuple[list[_Run], ...]

    @classmethod
    def of(cls, index: Any, batch: Chunks) -> "Selection":
        """Integers, slices, an ellipsis and one list or mask act on the batch axes as in NumPy."""
        items = list(index) if isinstance(index, tuple) else [index]
        dots = [i for i, x in enumerate(items) if x is Ellipsis][:1]
        if len(items) - len(dots) > len(batch):
            raise IndexError(
                f"This factor has {len(batch)} batch axes, and only those can be indexed; to index "
                "the matrix axes, take one of its arrays, such as .L."
            )
        place = dots[0] if dots else len(items)
        items[place : place + 1] = [slice(None)] * (len(batch) - len(items) + len(dots))
        if sum(not isinstance(x, Integral | slice) for x in items) > 1:
            raise IndexError("A factor takes one list or mask at a time; index it once for each.")
        found = cls(tuple(map(_runs, items, batch)))
        admit_tasks(math.prod(map(len, found.axes)), "Sort the index")
        return found

    @property
    def chunks(self) -> Chunks:
        return tuple(tuple(x.size for x in axis) for axis in self.axes if _stays(axis[0]))

    def name(self, layer: Layer) -> str:
        return layer_name("select", layer.name, [list(map(tuple, axis)) for axis in self.axes])

    def blocks(self) -> Iterator[tuple[Index, Index, tuple[Any, ...]]]:
        """Yield each block of the result, the block that it comes from, and what it takes of it."""
        for runs in itertools.product(*map(enumerate, self.axes)):
            index = tuple(i for i, x in runs if _stays(x))
            yield index, tuple(x.chunk for _, x in runs), tuple(x.within for _, x in runs)


def keeps_all(within: tuple[Any, ...]) -> bool:
    return all(x is None for x in within)


@kernel()
def take(value: Any, within: tuple[Any, ...]) -> Any:
    """Pick from the batch axes of an array, or of all arrays within a tuple."""
    if type(value) in (tuple, list):
        return type(value)(take(x, within) for x in value)
    if not (isinstance(value, np.ndarray) or on_gpu(value)) or keeps_all(within):
        return value
    for axis, own in reversed(list(enumerate(within))):
        if own is not None:
            own = own if isinstance(own, int) else backend_of(value).adopt(own)
            value = value[(*[slice(None)] * axis, own, ...)]
    return value.copy(order="C")


def _stays(run: _Run) -> bool:
    return not isinstance(run.within, int)


def _runs(item: Any, sizes: tuple[int, ...]) -> list[_Run]:
    if isinstance(item, slice) and item == slice(None):
        return [_Run(i, None, size) for i, size in enumerate(sizes)]
    if is_dask_collection(item):
        raise IndexError(
            "The index is lazy, but the result's shape must be known; compute it first."
        )
    if math.isnan(sum(sizes)):
        raise IndexError(
            "This batch axis has unknown chunk sizes; call .compute_chunk_sizes() on the matrices "
            "before you factor them."
        )
    positions, starts = _positions(item.get() if on_gpu(item) else item, sum(sizes)), edges(sizes)
    chunks = np.searchsorted(starts, positions, "right") - 1
    within = positions - np.take(starts, chunks)
    if not positions.ndim:
        return [_Run(int(chunks), int(within), 1)]
    firsts = np.flatnonzero(np.diff(chunks, prepend=-1))
    runs = zip(chunks[firsts].tolist(), np.split(within, firsts[1:]), strict=False)
    return [
        _Run(i, None if np.array_equal(own, np.arange(sizes[i])) else own, len(own))
        for i, own in runs
    ] or [_Run(0, within, 0)]


def _positions(item: Any, length: int) -> np.ndarray:
    if isinstance(item, slice):
        return np.arange(*item.indices(length))
    given = np.asarray(item)
    if given.dtype == bool and given.shape == (length,):
        return np.flatnonzero(given)
    if given.ndim > 1 or (given.dtype.kind not in "iu" and given.size):
        raise IndexError(
            f"{item!r} is no index for a batch axis of length {length:,}; use an integer, a slice, "
            "a list of integers or a mask of that length."
        )
    if ((given < -length) | (given >= length)).any():
        raise IndexError(f"The index is out of bounds for a batch axis of length {length:,}.")
    return given.astype(int) % max(length, 1)

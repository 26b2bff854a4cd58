"""Turn what users pass into Dask arrays that the planner can work with."""

import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import is_dask_collection
from dask.delayed import Delayed

from mgsolve import checks, rechunk, settings
from mgsolve.backends import backend_of, move
from mgsolve.backends.protocol import on_gpu
from mgsolve.capacity import current_client
from mgsolve.flow import views
from mgsolve.flow.arrays import Chunks, require_task_graphs
from mgsolve.flow.budget import LARGER_CHUNKS, admit_tasks
from mgsolve.flow.containers import in_memory, members, unwrapped
from mgsolve.flow.retile import piece_count

# An array in memory keeps its matrices whole up to this many entries each.
_WHOLE = 8192**2
_SIDE = 4096
_CHUNKS_PER_TASK = 10  # Referring to this many chunks takes about as long as writing one task.
_FEWER_CUTS = "Pass fewer matrices or right-hand sides, in chunks that keep their columns whole"


def matrices(a: Any, square: bool, name: str = "a", table: bool = False) -> da.Array:
    """Matrices go to nothing but kernels, so without a cluster they may wait on the GPU.

    With ``table``, the number of a lone matrix's rows may be unknown.
    """
    array = lazy(name, a, to_gpu=settings.device() != "cpu" and not current_client())
    if not (table and is_table(array)):
        _require_known(name, array)
    checks.matrices(name, array.shape, square)
    return array


def is_table(a: da.Array) -> bool:
    """Is this one matrix with an unknown number of rows, as a DataFrame or a filter gives it?"""
    return a.ndim == 2 and math.isnan(a.shape[0]) and a.shape[1] > 0


def beside_table(name: str, value: Any, a: da.Array) -> da.Array:
    """A vector or some columns whose chunks of rows pair with those of the table ``a``."""
    array = lazy(name, value)
    shaped = array.ndim == 1 or (array.ndim == 2 and array.shape[1] > 0)
    if not shaped or array.numblocks[0] != a.numblocks[0]:
        raise ValueError(
            f"a has an unknown number of rows in {a.numblocks[0]} chunks, so {name} must be a "
            f"vector or a matrix in as many, but has shape {array.shape} and {array.numblocks} "
            "chunks; partition both in the same way, or call .compute_chunk_sizes() on both first."
        )
    return array


def alike(a: da.Array, b: da.Array) -> list[da.Array]:
    """Two stacks of matrices of one size, broadcast to one batch."""
    if a.shape[-2:] != b.shape[-2:]:
        raise ValueError(f"a has shape {a.shape} and b {b.shape}; pass matrices of the same size.")
    checks.right_hand_side(a.shape, b.shape)
    if math.isnan(a.size + b.size):
        raise ValueError("The batch has unknown chunk sizes; call .compute_chunk_sizes() first.")
    shape = np.broadcast_shapes(a.shape, b.shape)
    if a.shape != shape:  # The first decides the chunks of the batch.
        pairs = zip(da.broadcast_to(a, shape).chunks, da.broadcast_to(b, shape).chunks, strict=True)
        batch = [max(pair, key=len) for pair in pairs][:-2]
        a = rechunked(da.broadcast_to(a, shape), (*batch, *a.chunks[-2:]))
    return [a, da.broadcast_to(b, shape)]


def per_matrix(name: str, value: Any, vectors: da.Array) -> da.Array:
    """An option with a value for each of ``vectors``, in their type of chunk."""
    array = lazy(name, value)
    pairs = zip(array.shape[::-1], vectors.shape[-2::-1], strict=False)
    fits = array.ndim < vectors.ndim and all(ours in (1, theirs) for ours, theirs in pairs)
    if array.dtype.kind == "c" or not fits:
        raise ValueError(
            f"{name} has shape {array.shape} and dtype {array.dtype}; pass a real number, or real "
            f"numbers that broadcast to the batch's shape, {vectors.shape[:-1]}."
        )
    meta = meta_from_array(vectors, array.ndim, array.dtype)
    return array.map_blocks(move, holds_cupy(vectors), meta=meta)


def right_hand_side(b: Any, a_shape: tuple[Any, ...]) -> da.Array:
    array = lazy("b", b)
    _require_known("b", array)
    checks.right_hand_side(a_shape, array.shape)
    return array


def column_chunks(b: da.Array) -> Chunks:
    """The chunks of right-hand sides, where a vector counts as one column."""
    return (*b.chunks, (1,)) if b.ndim == 1 else b.chunks


def holds_cupy(array: da.Array) -> bool:
    return on_gpu(array._meta)


def transposed(a: da.Array, conjugate: bool = False) -> da.Array:
    return cast(da.swapaxes(a, -1, -2), a.dtype, conjugate)


def cast(a: da.Array, dtype: Any, conjugate: bool = False) -> da.Array:
    """``a`` or its conjugate in ``dtype``. Dask's own ways would lose subnormals on a GPU."""
    conjugate = conjugate and a.dtype.kind == "c"
    if a.dtype == dtype and not conjugate:
        return a
    meta = meta_from_array(a, dtype=dtype)
    return a.map_blocks(_cast_chunk, np.dtype(dtype), conjugate, meta=meta, token="cast")


def _cast_chunk(chunk: Any, dtype: np.dtype, conjugate: bool) -> Any:
    return backend_of(chunk).cast(chunk, dtype, conjugate=conjugate)


def rechunked(array: da.Array, chunks: Chunks) -> da.Array:
    """``array`` in ``chunks``, which leave its axes of unknown size as they are."""
    changes = {
        axis: new
        for axis, (old, new) in enumerate(zip(array.chunks, chunks, strict=True))
        if not math.isnan(sum(old)) and old != new
    }
    if not changes:
        return array
    if array.size == 0:
        return da.zeros(array.shape, chunks=chunks, dtype=array.dtype, meta=array._meta)
    admit_tasks(piece_count(array.chunks, chunks), _FEWER_CUTS)
    # Dask's other method, peer to peer, does not take CuPy chunks.
    return array.rechunk(changes, method="tasks")


def rechunked_result(array: da.Array, chunks: Chunks, alone: bool) -> da.Array:
    """A quicker ``rechunked`` for mgsolve's own results. With ``alone``, there is one worker."""
    core = (*array.chunks[-2:], *chunks[-2:])
    plain = array.dtype.kind in "fc" and all(size > 0 for axis in core for size in axis)
    if not (plain and array.ndim > 1 and array.chunks[:-2] == chunks[:-2] and core[:2] != core[2:]):
        return rechunked(array, chunks)
    admit_tasks(piece_count(array.chunks, chunks), _FEWER_CUTS)
    return rechunk.of_matrices(array, chunks, alone)


def lazy(name: str, value: Any, to_gpu: bool = False) -> da.Array:
    require_task_graphs()
    value = unwrapped(name, value)
    checks.dense(name, value)
    if isinstance(value, Delayed):
        raise TypeError(f"{name} is a Delayed, of no known shape; wrap it with da.from_delayed.")
    if not any(_is_lazy(unwrapped(name, x)) for x in members(value)):
        value = _from_memory(name, value, to_gpu)
    elif isinstance(value, list | tuple):
        value = da.stack([lazy(name, item) for item in value])
    elif not isinstance(value, da.Array):
        value = _from_collection(value)
    meta = value._meta
    checks.dense(name, meta)
    if not (isinstance(meta, np.ndarray) or on_gpu(meta)):
        raise TypeError(
            f"{name} has chunks of type {type(meta).__name__}; convert them to NumPy or CuPy "
            "arrays with .map_blocks()."
        )
    checks.working_dtype(**{name: value})
    if value.npartitions > _CHUNKS_PER_TASK * settings.max_tasks():
        admit_tasks(value.npartitions, LARGER_CHUNKS)
    if isinstance(meta, np.ma.MaskedArray):
        plain = np.empty((0,) * value.ndim, value.dtype)
        value = value.map_blocks(partial(in_memory, name), meta=plain, token="unmask")
    return _without_empty_chunks(value)


def _without_empty_chunks(array: da.Array) -> da.Array:
    """Dask broadcasts an axis of length 1 wrongly if a filter has left empty chunks along it."""
    for axis, sizes in enumerate(array.chunks):
        if 0 in sizes and len(sizes) > 1 and not math.isnan(sum(sizes)):
            kept = [i for i, size in enumerate(sizes) if size] or [0]
            array = array.blocks[(*[slice(None)] * axis, kept)]
    return array


def _is_lazy(value: Any) -> bool:
    """A Dask collection, or an array in a chunked store such as Zarr."""
    return is_dask_collection(value) or bool(getattr(value, "chunks", None))


def _from_collection(value: Any) -> da.Array:
    """Dask itself would compute an array of the dask-array package again for every chunk."""
    if type(value).__module__.partition(".")[0] == "dask_array":
        return da.Array(value.__dask_graph__(), value.name, value.chunks, meta=value._meta)
    if hasattr(value, "to_dask_array"):  # a Dask DataFrame or Series
        return _from_frame(value)
    return da.asarray(value)


def _from_frame(frame: Any) -> da.Array:
    """Columns of several dtypes, or of pandas' own, would otherwise give chunks of objects."""
    meta = unwrapped("The DataFrame", frame._meta)
    return frame.map_partitions(partial(unwrapped, "The DataFrame"), meta=meta)


def _from_memory(name: str, value: Any, to_gpu: bool) -> da.Array:
    array = in_memory(name, value)
    checks.working_dtype(**{name: array})
    core = array.shape[-2:]
    # A long, narrow matrix is cut along its length only.
    side = max(_SIDE, _SIDE**2 // (max(min(core), 1) if len(core) == 2 else 1))
    rhs = (-1 if math.prod(core) <= _WHOLE else side,) * len(core)
    chunks = ("auto",) * (array.ndim - len(core)) + rhs if array.size else -1
    return views.from_array(array, chunks, to_gpu)


def _require_known(name: str, array: da.Array) -> None:
    if any(map(math.isnan, array.shape[-2:])):
        raise ValueError(
            f"{name} has shape {array.shape}: its chunk sizes are unknown along a matrix axis; "
            f"call {name}.compute_chunk_sizes() first."
        )

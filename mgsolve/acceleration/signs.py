"""Dask's convention for the signs of singular vectors."""

from functools import partial

import dask.array as da
from dask.task_spec import Task, TaskRef

from mgsolve import operands, rechunk
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.arrays import Layer, blocks, layer_name
from mgsolve.flow.retile import edges


def with_signs(x: da.Array, sums: da.Array, axis: int) -> da.Array:
    """Negate those of x's columns or rows, along ``axis``, for which there is a negative sum."""
    sums = operands.rechunked(sums, (*x.chunks[:-2], sums.shape[-1:]))
    name, cuts, tasks = layer_name("signs", x.name, sums.name, axis), edges(x.chunks[axis]), {}
    for index in blocks(x.chunks):
        key, own = (name, *index), slice(*cuts[index[axis] : index[axis] + 2])
        given = rechunk.inlined(x, index), TaskRef((sums.name, *index[:-2], 0))
        tasks[key] = Task(key, partial(_negated, own, axis), *given)
    layer = Layer.on(name, tasks, Layer.of(x), Layer.of(sums))
    return layer.array(x.chunks, x.dtype, operands.holds_cupy(x))


def _negated(own: slice, axis: int, chunk: Array, sums: Array) -> Array:
    other, turned = -3 - axis, chunk.swapaxes(-1, -2)
    if turned.flags.c_contiguous and not chunk.flags.c_contiguous:
        # CuPy goes through an array by rows, which is slow for a column-major one.
        return _negated(own, other, turned, sums).swapaxes(-1, -2)
    backend, negative = backend_of(chunk), sums[..., own] < 0
    signs = backend.xp.ones((*chunk.shape[:-2], chunk.shape[axis]))
    signs[..., : negative.shape[-1]] -= 2 * negative  # A square factor has more vectors than sums.
    return backend.lascl(chunk, backend.xp.expand_dims(signs, other))

"""Least squares that keeps no factor: the tree takes the right-hand sides along, in one pass."""

import itertools

import dask.array as da

from mgsolve import checks, operands
from mgsolve.flow.arrays import Layer, layer_name
from mgsolve.flow.retile import Source
from mgsolve.flow.tasks import TaskWriter
from mgsolve.kernels.compress import compress_group, compress_rows
from mgsolve.plan import schemes
from mgsolve.plan.factors import plan

_FEW_SIDES = 64
_GROUP_ROWS = 8192


def compressed(a: da.Array, b: da.Array) -> tuple[da.Array, da.Array]:
    """A problem of n + 1 rows that stands for a tall, skinny one. Any other is left as it is."""
    (m, n), k = a.shape[-2:], b.shape[-1]
    if a.ndim + b.ndim > 4 or m <= n or not 0 < k <= max(n, _FEW_SIDES):
        return a, b
    dtype = checks.working_dtype(a=a, b=b)
    layout = plan(schemes.SVD, a.chunks, dtype)
    if layout.strategy != "tree":
        return a, b
    rows = 0, *layout.rows[2:]
    left, right, parts = Source(a, rows, (0, n)), Source(b, rows, (0, k)), []
    for i, (top, bottom) in enumerate(itertools.pairwise(rows)):
        (of_a, spans), (of_b, own) = left.pieces((), i, 0), right.pieces((), i, 0)
        spans += tuple((low, high, n + start, n + stop) for low, high, start, stop in own)
        shape = bottom - top, n + k
        parts.append(compress_rows(*of_a, *of_b, n=n, spans=spans, shape=shape, dtype=dtype))
    size = min(max(_GROUP_ROWS // n, 2), 32)
    while len(parts) > 1:
        parts = [compress_group(*parts[i : i + size], n=n) for i in range(0, len(parts), size)]
    writer = TaskWriter(layer_name("compress", a.name, b.name, rows, layout.device), layout.device)
    writer.write_chunks({(0, 0): parts[0]})
    layer = Layer.on(writer.name, writer.tasks, Layer.of(a), Layer.of(b))
    both = layer.array(
        ((n + 1,), (n + k,)), dtype, operands.holds_cupy(a) or operands.holds_cupy(b)
    )
    return both[:, :n], both[:, n:]

"""Least squares that keeps no factor: the tree takes the right-hand sides along, in one pass."""

import itertools
import math

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands
from mgsolve.algorithms.qr.lstsq import compress_group, compress_rows, fit
from mgsolve.algorithms.qr.tsqr import reduction_tree
from mgsolve.flow.arrays import Chunks, Layer, layer_name
from mgsolve.flow.record import Ref
from mgsolve.flow.retile import Source
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.tasks import TaskWriter
from mgsolve.plan import limits
from mgsolve.plan.planner import plan
from mgsolve.plan.variants import Tiling
from mgsolve.stores.gate import Gate, deliver_item

_FEW_RHS = 64
_GROUP_ROWS, _MOST_MERGED = 8192, 32


def fit_in_one_pass(a: da.Array, b: da.Array, rcond: float, errors: str) -> list[da.Array] | None:
    """``lstsq``'s results for one tall, skinny matrix and a few sides. None for anything else."""
    (m, n), k = a.shape[-2:], b.shape[-1] if b.ndim > 1 else 1
    if max(a.ndim, b.ndim) > 2 or m <= n or not 0 < k <= max(n, _FEW_RHS):
        return None
    dtype, method = checks.working_dtype(a=a, b=b), methods.svd(tall=True)
    layout = plan(method.variants, a.chunks, np.result_type(dtype, float))
    if layout.storage.tiling is not Tiling.ROWS:
        return None
    rows = 0, *layout.rows[2:]
    cuts = Source(a, rows, (0, n)).cut_count + Source(b, rows, (0, k)).cut_count
    limits.admit(layout, layout.factor_tasks + cuts)
    root = fit(*_tree(a, b, rows, k, layout.dtype), n=n, rcond=rcond, vector=b.ndim == 1)
    name = layer_name("lstsq", a.name, b.name, rows, rcond, layout.device)
    return read_fit(root, name, layout.device, a, b, errors)


def read_fit(
    root: Ref, name: str, device: str, a: da.Array, b: da.Array, errors: str
) -> list[da.Array]:
    """x, residuals, rank and s, as arrays on a layer ``name`` that computes the ``root``."""
    n, k, dtype = a.shape[-1], math.prod(b.shape[1:]), checks.working_dtype(a=a, b=b)
    tree = TaskWriter(name, schedule := Schedule(device), job=name)
    tree.write([root])
    layer = Layer.on(tree.name, tree.tasks, Layer.of(a), Layer.of(b))
    gpu, real = operands.holds_cupy(a) or operands.holds_cupy(b), np.finfo(dtype).dtype

    def result(item: int, chunks: Chunks, kind: np.dtype) -> da.Array:
        gate = Gate(errors, methods.SVD_CAUSE, False, kind, gpu)
        writer = TaskWriter(layer_name("lstsq", tree.name, item, gate), schedule)
        writer.write_chunks({(0,) * len(chunks): deliver_item(tree.stored(root), item, gate=gate)})
        return Layer.on(writer.name, writer.tasks, layer).array(chunks, kind, gpu)

    return [
        result(0, ((n,), (k,))[: b.ndim], dtype),
        result(1, ((k,),), real),
        result(2, (), np.dtype(np.int32)),
        result(3, ((n,),), real),
    ]


def fan_in(rows: int) -> int:
    """How many blocks of this many ``rows`` one task of a tree merges."""
    return min(max(_GROUP_ROWS // rows, 2), _MOST_MERGED)


def _tree(a: da.Array, b: da.Array, rows: tuple[int, ...], k: int, dtype: np.dtype) -> list[Ref]:
    """The compressed problems that meet at the root."""
    n = a.shape[-1]
    left, right, parts = Source(a, rows, (0, n)), Source(b, rows, (0, k)), []
    for i, (top, bottom) in enumerate(itertools.pairwise(rows)):
        (of_a, spans), (of_b, own) = left.pieces((), i, 0), right.pieces((), i, 0)
        spans += tuple((low, high, n + start, n + stop) for low, high, start, stop in own)
        shape = bottom - top, n + k
        parts.append(compress_rows(*of_a, *of_b, n=n, spans=spans, shape=shape, dtype=dtype))
    groups, root = reduction_tree(range(len(parts)), fan_in(n))
    for group in groups:
        parts[group[0]] = compress_group(*(parts[i] for i in group), n=n)
    return [parts[i] for i in root]

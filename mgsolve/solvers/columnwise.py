"""The graph of least squares in which each column of b is a problem of its own.

A chunk with all its rows is solved in one task. A tall problem is reduced to a triangle for each
block of rows, and those are merged by a tree. Results that cost more than the solution, such as
singular values, have tasks of their own, which run only if they are asked for.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from mgsolve import methods, operands
from mgsolve.algorithms.factored import Results
from mgsolve.backends.protocol import Array
from mgsolve.flow.arrays import Chunks, Layer, Operand, blocks, chunkwise, layer_name
from mgsolve.flow.execute import execute
from mgsolve.flow.retile import sizes
from mgsolve.kernels import columnwise
from mgsolve.kernels.tiles import checked
from mgsolve.plan import limits
from mgsolve.plan.grids import most, split
from mgsolve.plan.layout import group_bytes
from mgsolve.plan.planner import plan
from mgsolve.plan.rhs import plan_rhs
from mgsolve.plan.variants import Tiling
from mgsolve.solvers.one_pass import fan_in
from mgsolve.stores.base import unknown_axes
from mgsolve.stores.batched import BatchedStore, stored


class Columnwise:
    """The problems of ``a``, (..., m, n), and ``b``, (..., m, k), with ``weights`` or None.

    With ``omit``, each drops the rows where its column is NaN, and the columns are the last axis of
    the batch. Without, the matrices must be whole, b has few columns, and the batch is a's.
    """

    def __init__(
        self, a: da.Array, b: da.Array, weights: da.Array | None, omit: bool, rcond: float
    ) -> None:
        dtype = np.result_type(a.dtype, b.dtype, float)
        layout = plan(methods.REGRESSION, a.chunks, dtype)
        tree, n = layout.storage.tiling is Tiling.ROWS, layout.n
        rows = (0, *layout.rows[2:]) if tree else layout.rows
        columns = b.chunks[-1] if omit else (b.shape[-1],)
        rhs, solution = plan_rhs(layout, (*b.chunks[:-1], columns), dtype, rows, (0, n))
        if tree:  # A block's triangles may be larger than its rows.
            room = group_bytes(layout.capacity) // (dtype.itemsize * (n + 1) ** 2)
            (columns,) = split(solution[-1:], room // most(solution[:-2]))
        elif omit:
            columns = solution[-1]
        self._batch = (*solution[:-2], columns) if omit else solution[:-2]
        limits.admit(layout, math.prod(map(len, self._batch)) * 4 * (len(rows) - 1))
        a = operands.rechunked(a, (*layout.batch, sizes(rows), (n,)))
        b = operands.rechunked(b, (*rhs[:-1], columns))
        given = [a, b] if weights is None else [a, b, _chunked_like(weights, b)]
        paired = tuple(sorted(unknown_axes(layout.batch) & unknown_axes(b.chunks[:-2])))
        self._how: dict[str, Any] = {"omit": omit, "dtype": dtype, "paired": paired}
        self._layout, self._rcond = replace(layout, batch=self._batch), rcond
        self._core = "jhi" if omit else "hi"
        self.gpu = any(map(operands.holds_cupy, given))
        self._operands = [
            Operand(Layer.of(x), x.numblocks, "hj" if omit and i else "hi")
            for i, x in enumerate(given)
        ]
        self._name = layer_name("regression", [x.name for x in given], layout.device, self._how)
        self._root = self._tree(rows) if tree else None
        self._stores: dict[str, BatchedStore] = {}

    def store(self, output: str) -> BatchedStore:
        """The Results of a ``Fit`` or the "singular values", named as in kernels/regression.py."""
        if output not in self._stores:
            self._stores[output] = BatchedStore(self._layout, self._solved(output))
        return self._stores[output]

    def _solved(self, output: str) -> Layer:
        options: dict[str, Any] = {"output": output, "rcond": self._rcond}
        name, device = layer_name("regression", self._name, options), self._layout.device
        if self._root:
            root = Operand(self._root, (*map(len, self._batch), 1, 1), self._core)
            return chunkwise(name, device, from_root, options, self._core, root)
        options |= self._how | {"shape": (self._layout.m, self._layout.n)}
        return chunkwise(name, device, _from_chunks, options, self._core, *self._operands)

    def _tree(self, rows: tuple[int, ...]) -> Layer:
        device, count, n = self._layout.device, len(rows) - 1, self._layout.n
        spans = Operand({(i,): rows[i : i + 2] for i in range(count)}, (count,), "h")
        options, name = self._how | {"n": n}, layer_name("triangles", self._name, rows)
        layer = chunkwise(name, device, reduce_block, options, self._core, spans, *self._operands)
        return merged(layer, self._batch, count, n, device, columnwise.merge_blocks)


def merged(
    layer: Layer, batch: Chunks, count: int, n: int, device: str, merge: Callable[..., Any]
) -> Layer:
    """The root of a tree that merges the triangles of ``count`` blocks of rows."""
    run, width = partial(execute, device, merge, {}), fan_in(n + 1)
    while count > 1:
        name, tasks = layer_name("merge", layer.name), {}
        for index in blocks(batch):
            for first in range(0, count, width):
                group, key = (
                    range(first, min(first + width, count)),
                    (name, *index, first // width, 0),
                )
                tasks[key] = Task(key, run, *(TaskRef((layer.name, *index, i, 0)) for i in group))
        layer, count = Layer.on(name, tasks, layer), -(-count // width)
    return layer


def _chunked_like(weights: da.Array, b: da.Array) -> da.Array:
    """The weights in b's chunks, still of length 1 along the axes where they are broadcast."""
    weights = weights[(None,) * (b.ndim - weights.ndim)] if weights.ndim < b.ndim else weights
    pairs = zip(weights.shape, b.chunks, strict=True)
    return operands.rechunked(weights, tuple((1,) if size == 1 else own for size, own in pairs))


def _from_chunks(*chunks: Array, shape: tuple[int, int], **options: Any) -> tuple[Any, ...]:
    _check(chunks, shape, options["dtype"])
    return _stored(columnwise.whole(*chunks, **options), options["omit"])


def reduce_block(span: tuple[int, int], *chunks: Array, n: int, **how: Any) -> columnwise.Block:
    _check(chunks, (span[1] - span[0], n), how["dtype"])
    return columnwise.reduce_rows(span[0], *chunks, **how)


def from_root(block: columnwise.Block, **options: Any) -> tuple[Any, ...]:
    return _stored(columnwise.from_block(block, **options), omit=True)


def _check(chunks: tuple[Array, ...], shape: tuple[int, int], dtype: np.dtype) -> None:
    checked(chunks[0], shape, dtype)
    checked(chunks[1], (shape[0], chunks[1].shape[-1]), dtype)


def _stored(found: dict[str, Array], omit: bool) -> tuple[Any, ...]:
    """Give the results their shapes. Without ``omit``, the columns share a rank and a code."""
    for name in found.keys() & {"residuals", "rank", "count", "info"}:
        shared = name in ("rank", "info") and not omit
        found[name] = found[name][..., 0, 0] if shared else found[name][..., 0]
    if (flat := found.get("covariance")) is not None:
        found["covariance"] = flat.reshape(*flat.shape[:-1], *[math.isqrt(flat.shape[-1])] * 2)
    if not omit:
        found["x"] = found["x"].swapaxes(-1, -2)
    info = found.pop("info")
    return stored(Results(list(found.values()), info, tuple(found)))

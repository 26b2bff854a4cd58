"""The graphs for a table: one tall matrix whose number of rows is known only once it is computed.

A DataFrame or a filter gives such a matrix. Each of its chunks is a leaf of a TSQR tree, so that
the data is read once, and nothing has to be counted first.
"""

import math
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands
from mgsolve.algorithms.qr import unknown_rows
from mgsolve.algorithms.qr.tsqr import reduction_tree
from mgsolve.backends.protocol import Array
from mgsolve.cutoffs import Cutoff
from mgsolve.flow.arrays import Chunks, Layer, Operand, chunkwise, layer_name
from mgsolve.flow.budget import LARGER_CHUNKS, admit_tasks
from mgsolve.flow.record import Ref
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.tasks import TaskWriter
from mgsolve.kernels import columnwise
from mgsolve.kernels.status import shifted
from mgsolve.plan.layout import Layout
from mgsolve.plan.planner import choose, workers_for
from mgsolve.solvers.columnwise import Columnwise, from_root, merged, reduce_block
from mgsolve.solvers.one_pass import fan_in, read_fit
from mgsolve.stores.gate import Gate, deliver, deliver_item

_TASKS_PER_CHUNK = 6


class TableFactors:
    """The reduced QR of a table, or its ``svd``. Without ``vectors`` there is no Q or U."""

    def __init__(self, a: da.Array, svd: bool, vectors: bool, errors: str) -> None:
        checks.errors(errors)
        self._a = a = _whole_rows(a)
        self._n, self._dtype = a.shape[1], checks.working_dtype(a=a)
        self._gate = Gate(errors, methods.SVD_CAUSE, False, self._dtype, operands.holds_cupy(a))
        self._schedule = Schedule(_layout(a, self._dtype).device)
        self._steps: list[tuple[Ref, list[int]]] = []
        self._root = unknown_rows.factor(self._reduced(vectors), svd=svd)
        name = layer_name("table", a.name, svd, vectors, self._schedule.device)
        self._tree = TaskWriter(name, self._schedule, job=name)
        self._tree.write([self._root, *(step for step, _ in self._steps)])
        self._layer = Layer.on(name, self._tree.tasks, Layer.of(a))

    def long(self) -> da.Array:
        """Q or U, in the chunks of the table."""
        root, count = self._tree.stored(self._root), self._a.numblocks[0]
        shares, info, chunks = {0: (root, 0)}, unknown_rows.item(root, -1), {}
        for number, (step, blocks) in reversed(list(enumerate(self._steps))):
            parts = unknown_rows.expand(self._tree.stored(step), *shares[blocks[0]])
            shares |= {block: (parts, place) for place, block in enumerate(blocks)}
            if number < count:
                chunks[number, 0] = deliver(unknown_rows.item(parts, 0), info, (), gate=self._gate)
        return self._array("long", chunks, self._a.chunks, self._gate)

    def square(self) -> da.Array:
        """R or Vᴴ."""
        return self._item(-2, ((self._n,), (self._n,)), self._gate)

    def values(self) -> da.Array:
        return self._item(1, ((self._n,),), replace(self._gate, dtype=np.finfo(self._dtype).dtype))

    def _reduced(self, vectors: bool) -> Ref:
        def reduce(blocks: list[int]) -> None:
            given, options = (parts[i] for i in blocks), {"n": self._n, "dtype": self._dtype}
            if vectors:
                step, parts[blocks[0]] = unknown_rows.reduce(*given, **options)
                self._steps.append((step, blocks))
            else:
                parts[blocks[0]] = unknown_rows.reduce_only(*given, **options)

        parts = [Layer.of(self._a).chunk((i, 0)) for i in range(self._a.numblocks[0])]
        groups, root = reduction_tree(range(len(parts)), fan_in(2 * self._n))
        for blocks in (*([i] for i in range(len(parts))), *groups, root):
            reduce(blocks)
        return parts[0]

    def _item(self, place: int, chunks: Chunks, gate: Gate) -> da.Array:
        chunk = deliver_item(self._tree.stored(self._root), place, gate=gate)
        return self._array(place, {(0,) * len(chunks): chunk}, chunks, gate)

    def _array(self, which: Any, refs: dict[Any, Ref], chunks: Chunks, gate: Gate) -> da.Array:
        writer = TaskWriter(layer_name("table", self._layer.name, which, gate), self._schedule)
        writer.write_chunks(refs)
        return Layer.on(writer.name, writer.tasks, self._layer).array(chunks, gate.dtype, gate.gpu)


def fit_table(a: da.Array, b: da.Array, cutoff: Cutoff, errors: str) -> list[da.Array]:
    """``lstsq``'s results, in one pass."""
    a, b = _whole_rows(a), _whole_rows(b)
    n, k, dtype = a.shape[1], math.prod(b.shape[1:]), np.result_type(a.dtype, b.dtype, float)
    left, right, device = Layer.of(a), Layer.of(b), _layout(a, dtype).device
    parts = [
        unknown_rows.compress_rows(
            left.chunk((i, 0)), right.chunk((i, 0)[: b.ndim]), n=n, k=k, dtype=dtype
        )
        for i in range(a.numblocks[0])
    ]
    groups, last = reduction_tree(range(len(parts)), fan_in(n))
    for group in groups:
        parts[group[0]] = unknown_rows.compress_group(*(parts[i] for i in group), n=n)
    root = unknown_rows.fit(*(parts[i] for i in last), n=n, cutoff=cutoff, vector=b.ndim == 1)
    return read_fit(root, layer_name("lstsq", a.name, b.name, cutoff, device), device, a, b, errors)


class TableColumnwise(Columnwise):
    """The problems of a table, each of which drops the rows where its column of ``b`` is NaN."""

    def __init__(self, a: da.Array, b: da.Array, weights: da.Array | None, cutoff: Cutoff) -> None:
        shared = False
        if weights is not None:
            weights = weights[(None,) * (2 - weights.ndim)] if weights.ndim < 2 else weights
            if not (shared := weights.shape[0] == 1):
                weights = operands.beside_table("weights", weights, a)
        given = [_whole_rows(x) for x in (a, b, weights) if x is not None]
        n, dtype = a.shape[1], np.result_type(a.dtype, b.dtype, float)
        self._layout = replace(_layout(a, dtype), batch=given[1].chunks[1:])
        self._cutoff, self._stores = cutoff, {}
        self.gpu = any(map(operands.holds_cupy, given))
        device, count = self._layout.device, a.numblocks[0]
        options = {"n": n, "dtype": dtype, "shared": shared}
        self._name = layer_name("regression", [x.name for x in given], device)
        inputs = (
            Operand(Layer.of(x), x.numblocks, "hj" if i else "hi") for i, x in enumerate(given)
        )
        leaves = chunkwise(self._name, device, _reduce, options, "jhi", *inputs)
        self._top = merged(leaves, self._layout.batch, count, n, device, _merge)

    def _solved(self, output: str) -> Layer:
        options: dict[str, Any] = {"output": output, "cutoff": self._cutoff, "n": self._layout.n}
        name, root = (
            layer_name("regression", self._name, options),
            Operand(self._top, (1,) * 3, "jhi"),
        )
        return chunkwise(name, self._layout.device, _solve, options, "jhi", root)


def _whole_rows(x: da.Array) -> da.Array:
    return operands.rechunked(x, (x.chunks[0], *((size,) for size in x.shape[1:])))


def _layout(a: da.Array, dtype: np.dtype) -> Layout:
    """The layout of the triangle that the table is reduced to."""
    admit_tasks(_TASKS_PER_CHUNK * a.numblocks[0], LARGER_CHUNKS)
    return choose(methods.REGRESSION, ((a.shape[1],),) * 2, dtype, workers_for(whole=True))


def _reduce(*chunks: Array, n: int, dtype: np.dtype, shared: bool) -> tuple[Any, int]:
    """A block's triangles and its number of rows. ``shared`` weights are the same in every row."""
    m = unknown_rows.same_rows(*(chunks[:2] if shared else chunks))
    return reduce_block((0, m), *chunks, n=n, omit=True, dtype=dtype, paired=()), m


def _merge(*parts: tuple[columnwise.Block, int]) -> tuple[columnwise.Block, int]:
    """A positive code is a row's number, which each block has counted from its own top."""
    blocks, top = [], 0
    for (*fields, info), m in parts:
        blocks.append((*fields, shifted(info, top)))
        top += m
    return columnwise.merge_blocks(*blocks), top


def _solve(root: tuple[Any, int], *, output: str, cutoff: Cutoff, n: int) -> tuple[Any, ...]:
    return from_root(root[0], output=output, rcond=cutoff((root[1], n)))

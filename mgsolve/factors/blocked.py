"""Matrices cut into tiles: an algorithm is recorded, and each of its kernel calls is a task."""

from __future__ import annotations

import gc
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask.array as da

from mgsolve.algorithms.factored import Factored
from mgsolve.factors.store import Factorize, Reader, Store, Sweep, unknown_axes
from mgsolve.flow.arrays import Chunks, Layer, blocks, layer_name
from mgsolve.flow.record import Tiles
from mgsolve.flow.retile import Source, edges
from mgsolve.flow.tasks import TaskWriter
from mgsolve.kernels.broadcast import batch_shape, load_sides
from mgsolve.kernels.gate import Gate, deliver, deliver_shaped, deliver_solution
from mgsolve.kernels.tiles import load
from mgsolve.operands import rechunked
from mgsolve.plan import limits
from mgsolve.plan.grids import evened
from mgsolve.plan.layout import Layout
from mgsolve.plan.sides import plan_sides

Index = tuple[int, ...]


@dataclass(frozen=True)
class BlockedStore(Store):
    factors: dict[Index, Factored]
    """References to the factor of each block of the batch."""

    @classmethod
    def build(
        cls, label: str, factorize: Factorize, arrays: list[da.Array], layout: Layout
    ) -> BlockedStore:
        sources = [Source(a, layout.rows, layout.columns) for a in arrays]
        limits.admit(
            layout, layout.factor_tasks + layout.blocks * sum(x.cut_count for x in sources)
        )
        arrays = [rechunked(a, (*layout.batch, *a.chunks[-2:])) for a in arrays]
        sources = [Source(a, layout.rows, layout.columns) for a in arrays]
        grid = layout.rows, layout.columns, layout.dtype, layout.device, layout.route
        name = layer_name(label, [a.name for a in arrays], factorize, grid)
        with _no_collection():
            tasks, factors = _write_factors(name, factorize, sources, layout)
        limits.warn_of_slow_links(layout)
        return cls(layout, Layer.on(name, tasks, *map(Layer.of, arrays)), factors)

    def keys(self) -> list[Any]:
        refs = (ref for F in self.factors.values() for ref in F.values())
        return list(dict.fromkeys(ref.node.key for ref in refs))

    def read(self, label: str, reader: Reader, core: Chunks, gate: Gate) -> da.Array:
        writer = TaskWriter(layer_name(label, self.layer.name, reader, gate), self.layout.device)
        origin, inputs = self._origins(gate)
        for index, F in self.factors.items():
            result = reader(F)
            parts = result.values if isinstance(result, Tiles) else {(0,) * len(core): result}
            chunks = {
                (*index, *position): deliver(part, F.info, origin(index), gate=gate)
                for position, part in parts.items()
            }
            writer.write_chunks(chunks, self.layout.weight(index))
        layer = Layer.on(writer.name, writer.tasks, *inputs)
        return _result(layer, (*self.layout.batch, *core), gate)

    def solve(self, sweep: Sweep, b: da.Array, gate: Gate) -> da.Array:
        sides, solution = plan_sides(self.layout, b.chunks, gate.dtype, sweep.given, sweep.solved)
        cuts = Source(b, sweep.given, edges(sides[-1])).cut_count
        each = len(sides[-1]) * self.layout.solve_tasks + cuts
        limits.admit(self.layout, math.prod(map(len, solution[:-2])) * each)
        b = rechunked(b, (*sides[:-2], *b.chunks[-2:]))
        name = layer_name("solve", self.layer.name, b.name, sweep, sides[-1], gate)
        writer, (origin, inputs) = TaskWriter(name, self.layout.device), self._origins(gate)
        source = Source(b, sweep.given, edges(sides[-1]))
        options = {"paired": self.paired_axes(b), "dtype": gate.dtype}
        measure = bool(unknown_axes(sides))
        for index, (j, k) in itertools.product(blocks(solution[:-2]), enumerate(sides[-1])):
            ours, theirs = _broadcast(index, self.layout.batch), _broadcast(index, sides[:-2])
            F, B = self.factors[ours], Tiles(sweep.given, (0, k), gate.dtype)
            for i, height in enumerate(sides[-2]):
                pieces, spans = source.pieces(theirs, i, j)
                B[i, 0] = load_sides(F.info, *pieces, spans=spans, shape=(height, k), **options)
            known = tuple(axis[i] for axis, i in zip(sides, theirs, strict=False))
            batch = batch_shape(pieces[0]) if measure else known
            X, info = sweep(F, list(B.values.values()))
            chunks = {
                (*index, i, j): deliver_solution(x, info, origin(ours), batch, k, gate=gate)
                for i, x in enumerate(X)
            }
            writer.write_chunks(chunks, self.layout.weight(ours))
        layer = Layer.on(name, writer.tasks, *inputs, Layer.of(b))
        return _result(layer, solution, gate)

    def _origins(self, gate: Gate) -> tuple[Callable[[Index], Any], list[Layer]]:
        """A function for each block's origin, and all the layers that a gate depends on."""
        origins = self.origins(gate)
        if isinstance(origins, Layer):
            return origins.chunk, [self.layer, origins]
        return origins.__getitem__, [self.layer]


def solve_once(
    a: da.Array, b: da.Array, layout: Layout, gate: Gate, solve: Callable[..., Any], adjoint: bool
) -> da.Array:
    """For one matrix, or its adjoint, and one tile of sides: ``solve(A, b)`` gives x and info."""
    grid = layout.rows, layout.columns, layout.dtype, layout.route
    name = layer_name("solve", a.name, b.name, solve, adjoint, gate, grid)
    shape = layout.n, b.size // layout.n
    source = Source(a, layout.rows, layout.columns, adjoint)
    limits.admit(layout, layout.factor_tasks + source.cut_count)
    pieces, spans = Source(b, (0, shape[0]), (0, shape[1])).pieces((), 0, 0)
    sides = load(*pieces, spans=spans, shape=shape, dtype=gate.dtype)
    x, info = solve(_load(source, (), layout), sides)
    writer = TaskWriter(name, layout.device, layout.route)
    writer.write_chunks({(0,) * b.ndim: deliver_shaped(x, info, b.shape, gate=gate)})
    limits.warn_of_slow_links(layout)
    layer = Layer.on(name, writer.tasks, Layer.of(a), Layer.of(b))
    return layer.array(tuple((size,) for size in b.shape), gate.dtype, gate.gpu)


def _result(layer: Layer, chunks: Chunks, gate: Gate) -> da.Array:
    return rechunked(layer.array(chunks, gate.dtype, gate.gpu), tuple(map(evened, chunks)))


@contextmanager
def _no_collection() -> Iterator[None]:
    """Python's cycle collector would take half of the time for a large graph, and find nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _write_factors(
    name: str, factorize: Factorize, sources: list[Source], layout: Layout
) -> tuple[dict[Any, Any], dict[Index, Factored]]:
    writer, factors = TaskWriter(name, layout.device, layout.route), {}
    for index in blocks(layout.batch):
        F = factorize(*(_load(source, index, layout) for source in sources))
        writer.write(F.values(), layout.weight(index))
        factors[index] = F.map(writer.stored)
    return writer.tasks, factors


def _load(source: Source, index: Index, layout: Layout) -> Tiles:
    # The tree's blocks share nothing large, so they are best left where the input lies.
    A = Tiles(layout.rows, layout.columns, layout.dtype, placed=layout.strategy != "tree")
    lower = layout.scheme.triangle
    options = {"adjoint": source.adjoint, "view": layout.scheme.views and layout.route.alone}
    for j in range(A.count):
        for i in range(j if lower else 0, len(layout.rows) - 1):
            top, bottom, left, right = A.span(i, j)
            pieces, spans = source.pieces(index, i, j, lower)
            if layout.scheme.borrows and source.is_chunk(pieces, A.dtype):
                A[i, j] = pieces[0]
                continue
            A[i, j] = load(
                *pieces, spans=spans, shape=(bottom - top, right - left), dtype=A.dtype, **options
            )
    return A


def _broadcast(index: Index, chunks: Chunks) -> Index:
    """The block of an operand that goes into the result's block ``index``."""
    own = index[len(index) - len(chunks) :]
    return tuple(i if len(axis) > 1 else 0 for i, axis in zip(own, chunks, strict=True))

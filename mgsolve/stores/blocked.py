"""Matrices cut into tiles: an algorithm is recorded, and its kernel calls become tasks."""

from __future__ import annotations

import gc
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np

from mgsolve.algorithms import pblas
from mgsolve.algorithms.factored import Factorization
from mgsolve.backends.math_mode import math_mode
from mgsolve.flow.arrays import Chunks, Layer, blocks, layer_name
from mgsolve.flow.record import Ref
from mgsolve.flow.retile import Source, edges
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.tasks import TaskWriter
from mgsolve.flow.tiles import Structure, Tiles
from mgsolve.flow.trees import flatten, map_leaves
from mgsolve.kernels.broadcast import batch_shape, load_rhs
from mgsolve.kernels.cuts import stack
from mgsolve.kernels.tiles import load, view_or_load
from mgsolve.operands import column_chunks, rechunked, rechunked_result
from mgsolve.plan import grouping, limits
from mgsolve.plan.grids import evened, most
from mgsolve.plan.layout import Layout
from mgsolve.plan.rhs import plan_rhs
from mgsolve.plan.variants import Tiling
from mgsolve.stores.base import Part, Reader, Store, Sweep, unknown_axes
from mgsolve.stores.gate import Gate, deliver, deliver_shaped, deliver_solution
from mgsolve.stores.selection import Selection, keeps_all, take

Index = tuple[int, ...]

_SMALL_SOLUTION = 32 << 20  # bytes that take less time to join than one more task would


@dataclass(frozen=True)
class BlockedStore(Store):
    """Each leaf of a Factorization is the result of a task, or a part of one."""

    factors: dict[Index, Factorization]
    """References to the factor of each block of the batch."""

    @classmethod
    def build(cls, label: str, parts: list[Part], layout: Layout, base: Self | None = None) -> Self:
        cuts = sum(Source(x.array, *x.grid).cut_count for x in parts if x.grid)
        own = 3 * layout.blocks * layout.tile_count if base else layout.factor_tasks
        limits.admit(layout, own + layout.blocks * cuts)
        parts = [x.aligned(layout) for x in parts]
        inputs = [Layer.of(x.array) for x in parts] + ([base.layer] if base else [])
        grid = layout.rows, layout.columns, layout.dtype, layout.storage, layout.schedule
        name = layer_name(
            label, [x.name for x in inputs], layout.algorithm, grid, layout.mode.value
        )
        loaders = [_loader(x, layout) for x in parts]
        loaders = [base.factors.__getitem__, *loaders] if base else loaders
        with _no_collection(), math_mode(layout.mode):
            tasks, factors = _write_factors(name, loaders, layout)
        limits.warn_of_slow_links(layout)
        return cls(layout, Layer.on(name, tasks, *inputs), factors)

    def select(self, selection: Selection) -> Self:
        layout, name = replace(self.layout, batch=selection.chunks), selection.name(self.layer)
        limits.admit(layout, layout.blocks * layout.tile_count)
        writer, factors = TaskWriter(name, Schedule(layout.device, layout.capacity.workers)), {}
        for index, source, within in selection.blocks():
            F = self.factors[source]
            if not keeps_all(within):
                F = map_leaves(partial(_taken, within=within), F)
                writer.write(_references(F))
                F = map_leaves(lambda x: x and writer.stored(x), F)
            factors[index] = F
        return type(self)(layout, Layer.on(name, writer.tasks, self.layer), factors)

    def keys(self) -> list[Any]:
        refs = (ref for F in self.factors.values() for ref in _references(F))
        return list(dict.fromkeys(ref.node.key for ref in refs))

    def read(self, label: str, reader: Reader, core: Chunks, gate: Gate) -> da.Array:
        schedule = self._schedule(self.layout.batch, gate)
        writer = TaskWriter(layer_name(label, self.layer.name, reader, gate, schedule), schedule)
        (origin, inputs), mode = self._origins(gate), self.layout.mode
        for index, F in self.factors.items():
            with math_mode(mode):
                result = reader(F)
            tiled = isinstance(result, Tiles)
            parts = pblas.general(result).values if tiled else {(0,) * len(core): result}
            chunks = {
                (*index, *position): deliver(part, F.info, origin(index), gate=gate)
                for position, part in parts.items()
            }
            writer.write_chunks(chunks, self.layout.weight(index))
        layer = Layer.on(writer.name, writer.tasks, *inputs)
        return self._result(layer, (*self.layout.batch, *core), gate)

    def solve(self, sweep: Sweep, b: da.Array, gate: Gate) -> da.Array:
        vector, rows = b.ndim == 1, (sweep.given, sweep.solved)
        rhs, solution = plan_rhs(self.layout, column_chunks(b), gate.dtype, *rows)
        joined = (*solution[:-2], (sweep.solved[-1],), solution[-1])
        if self.layout.on_lone_worker and most(joined) * gate.dtype.itemsize <= _SMALL_SOLUTION:
            solution = joined
        cuts = Source(b, sweep.given, edges(rhs[-1])).cut_count
        each = len(rhs[-1]) * self.layout.solve_tasks + cuts
        limits.admit(self.layout, math.prod(map(len, solution[:-2])) * each)
        b = rechunked(b, (*rhs[:-2], *b.chunks[-2:]))
        schedule = self._schedule(solution[:-2], gate)
        name = layer_name("solve", self.layer.name, b.name, sweep, rhs[-1], gate, schedule)
        writer = TaskWriter(name, schedule)
        origin, inputs = self._origins(gate)
        source = Source(b, sweep.given, edges(rhs[-1]))
        options = {"paired": self.paired_axes(b), "dtype": gate.dtype}
        measure, mode = bool(unknown_axes(rhs)), self.layout.mode
        for index, (j, k) in itertools.product(blocks(solution[:-2]), enumerate(rhs[-1])):
            ours, theirs = _broadcast(index, self.layout.batch), _broadcast(index, rhs[:-2])
            F, B = self.factors[ours], Tiles(sweep.given, (0, k), gate.dtype)
            for i, height in enumerate(rhs[-2]):
                pieces, spans = source.pieces(theirs, i, j)
                B[i, 0] = load_rhs(F.info, *pieces, spans=spans, shape=(height, k), **options)
            known = tuple(axis[i] for axis, i in zip(rhs, theirs, strict=False))
            batch = batch_shape(pieces[0]) if measure else known
            with math_mode(mode):
                X, info = sweep(F, list(B.values.values()))
            X = [stack(*X)] if len(X) > len(solution[-2]) else X
            across, width = ((), None) if vector else ((j,), k)
            chunks = {
                (*index, i, *across): deliver_solution(
                    x, info, origin(ours), batch, width, gate=gate
                )
                for i, x in enumerate(X)
            }
            writer.write_chunks(chunks, self.layout.weight(ours))
        layer = Layer.on(name, writer.tasks, *inputs, Layer.of(b))
        return self._result(layer, solution[:-1] if vector else solution, gate)

    def _result(self, layer: Layer, chunks: Chunks, gate: Gate) -> da.Array:
        array, alone = layer.array(chunks, gate.dtype, gate.gpu), self.layout.capacity.workers == 1
        return rechunked_result(array, tuple(map(evened, chunks)), alone)

    def _schedule(self, batch: Chunks, gate: Gate) -> Schedule:
        own = self.layout.dtype
        dtype = own if gate.dtype.kind == "i" else np.result_type(own, gate.dtype)
        return grouping.of_solves(self.layout, dtype, most(batch))

    def _origins(self, gate: Gate) -> tuple[Callable[[Index], Any], list[Layer]]:
        """A function for each block's origin, and all the layers that a gate depends on."""
        origins = self.origins(gate)
        if isinstance(origins, Layer):
            return origins.chunk, [self.layer, origins]
        return origins.__getitem__, [self.layer]


def solve_once(
    label: str, a: da.Array, b: da.Array, layout: Layout, gate: Gate, adjoint: bool
) -> da.Array:
    """Solve with one matrix, or its adjoint, for one tile of right-hand sides, and keep no factor.

    The layout's algorithm takes the Tiles and that tile, and gives a record with x and info.
    """
    grid, solve = (layout.rows, layout.columns, layout.dtype, layout.schedule), layout.algorithm
    name = layer_name(label, a.name, b.name, solve, adjoint, gate, grid, layout.mode.value)
    shape = layout.n, b.size // layout.n
    source = Source(a, layout.rows, layout.columns, adjoint)
    limits.admit(layout, layout.factor_tasks + source.cut_count)
    pieces, spans = Source(b, (0, shape[0]), (0, shape[1])).pieces((), 0, 0)
    rhs = load(*pieces, spans=spans, shape=shape, dtype=gate.dtype)
    with math_mode(layout.mode):
        found = solve(_load(source, Part.matrix(a, layout), layout, ()), rhs)
    writer = TaskWriter(name, layout.schedule, job=name)
    writer.write_chunks({(0,) * b.ndim: deliver_shaped(found.x, found.info, b.shape, gate=gate)})
    limits.warn_of_slow_links(layout)
    layer = Layer.on(name, writer.tasks, Layer.of(a), Layer.of(b))
    return layer.array(tuple((size,) for size in b.shape), gate.dtype, gate.gpu)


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
    name: str, loaders: list[Callable[[Index], Any]], layout: Layout
) -> tuple[dict[Any, Any], dict[Index, Factorization]]:
    writer, algorithm, factors = TaskWriter(name, layout.schedule, job=name), layout.algorithm, {}
    for index in blocks(layout.batch):
        F = algorithm(*(loader(index) for loader in loaders))
        writer.write(_references(F), layout.weight(index))
        factors[index] = map_leaves(lambda x: x and writer.stored(x), F)
    return writer.tasks, factors


def _references(F: Factorization) -> list[Ref]:
    return [x for x in flatten(F)[0] if x is not None]


def _taken(leaf: Ref | None, within: Any) -> Ref | None:
    return leaf and take(leaf, within)


def _loader(part: Part, layout: Layout) -> Callable[[Index], Any]:
    """What gives the part for a block of the batch."""
    if part.grid:
        return partial(_load, Source(part.array, *part.grid), part, layout)
    layer, core = Layer.of(part.array), (0,) * (part.array.ndim - len(layout.batch))
    return lambda index: layer.chunk(index + core)


def _load(source: Source, part: Part, layout: Layout, index: Index) -> Tiles:
    assert part.grid
    storage = layout.storage
    # Blocks of rows share nothing large, so they are best left where the input lies.
    placed = storage.tiling is not Tiling.ROWS
    A = Tiles.of_input(*part.grid, layout.dtype, part.structure, placed)
    lower = part.structure in (Structure.LOWER, Structure.HERMITIAN)
    views, options = storage.views and layout.schedule.alone, {"adjoint": source.adjoint}
    for i, j in A.positions():
        pieces, spans = source.pieces(index, i, j, lower)
        if storage.read_only and source.is_chunk(pieces, A.dtype):
            A[i, j] = pieces[0]
        else:
            make = view_or_load if views and len(pieces) == 1 else load
            A[i, j] = make(*pieces, spans=spans, shape=A.shape(i, j), dtype=A.dtype, **options)
    return A


def _broadcast(index: Index, chunks: Chunks) -> Index:
    """The block of an operand that goes into the result's block ``index``."""
    own = index[len(index) - len(chunks) :]
    return tuple(i if len(axis) > 1 else 0 for i, axis in zip(own, chunks, strict=True))

"""Whole matrices in each chunk: an algorithm runs in one task, on the chunk as its only tile."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dask.array as da
from dask.task_spec import Task, TaskRef

from mgsolve.algorithms import pblas
from mgsolve.algorithms.factored import Factorization, Results
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.arrays import Chunks, Layer, Operand, blocks, chunkwise, known_origins, layer_name
from mgsolve.flow.execute import execute
from mgsolve.flow.tiles import Structure, Tiles
from mgsolve.flow.trees import flatten, unflatten
from mgsolve.kernels.broadcast import fold
from mgsolve.kernels.cuts import stack
from mgsolve.kernels.tiles import checked
from mgsolve.operands import column_chunks, rechunked
from mgsolve.plan.layout import Layout
from mgsolve.plan.rhs import plan_rhs
from mgsolve.stores.base import Part, Reader, Store, Sweep
from mgsolve.stores.gate import Gate, deliver, deliver_solution
from mgsolve.stores.selection import Selection, take


class BatchedStore(Store):
    """One task for each chunk holds the leaves of a Factorization, and then its skeleton.

    That is a plain tuple with an array first, which Dask can size, send and spill.
    """

    @classmethod
    def build(cls, label: str, parts: list[Part], layout: Layout, base: Self | None = None) -> Self:
        arrays = [x.aligned(layout).array for x in parts]
        forms = tuple(x.grid and (x.array.shape[-2:], x.structure) for x in parts)
        options = {"algorithm": layout.algorithm, "forms": forms, "dtype": layout.dtype}
        operands = [_operand(a, "ij"[: a.ndim - len(layout.batch)]) for a in arrays]
        operands = [base._operand(base.layer, "ij"), *operands] if base else operands
        names = [a.name for a in arrays], base and base.layer.name
        name = layer_name(label, names, layout.device, layout.mode.value, options)
        return cls(layout, _tasks(name, layout, _factor, options, "ij", *operands))

    def select(self, selection: Selection) -> Self:
        layout, name, tasks = (
            replace(self.layout, batch=selection.chunks),
            selection.name(self.layer),
            {},
        )
        for index, source, within in selection.blocks():
            key, values = (name, *index, 0, 0), TaskRef((self.layer.name, *source, 0, 0))
            tasks[key] = Task(
                key, partial(execute, layout.device, take, {"within": within}), values
            )
        return type(self)(layout, Layer.on(name, tasks, self.layer))

    def keys(self) -> list[Any]:
        return [(self.layer.name, *index, 0, 0) for index in blocks(self.layout.batch)]

    def read(self, label: str, reader: Reader | None, core: Chunks, gate: Gate) -> da.Array:
        """Where the record is of Results, it holds the array, and the ``reader`` is not needed."""
        # Both matrix axes are one chunk, so they can share a label. Dask does not fuse across a
        # layer that drops a label.
        factor = self._operand(self.layer, "ij" if len(core) == 2 else "ii")
        options = {"label": label, "reader": reader, "gate": gate}
        name = layer_name(label, self.layer.name, options)
        operands = factor, self._origins(gate)
        layer = _tasks(name, self.layout, _read, options, "ij"[: len(core)], *operands)
        return layer.array((*self.layout.batch, *core), gate.dtype, gate.gpu)

    def read_columns(self, label: str, rows: int, gate: Gate) -> da.Array:
        """Read vectors among the Results as columns, side by side along the batch's last axis."""
        *batch, columns = self.layout.batch
        options = {"label": label, "reader": None, "gate": gate}
        name = layer_name(label, self.layer.name, "columns", options)
        factor = replace(self._operand(self.layer, "ii"), core="jii")
        operands = factor, replace(self._origins(gate), core="j")
        layer = _tasks(name, self.layout, _read_columns, options, "ij", *operands)
        return layer.array((*batch, (rows,), columns), gate.dtype, gate.gpu)

    def solve(self, sweep: Sweep, b: da.Array, gate: Gate) -> da.Array:
        rows = sweep.given, (0, sweep.solved[-1])
        rhs, solution = plan_rhs(self.layout, column_chunks(b), gate.dtype, *rows)
        b, core = rechunked(b, rhs[: b.ndim]), "ij"[: b.ndim]
        shared = math.prod(map(len, solution)) > self.layout.blocks
        factor = self._operand(self.layer.unfusable() if shared else self.layer, "ii")
        options = {
            "sweep": sweep,
            "paired": self.paired_axes(b),
            "vector": b.ndim == 1,
            "gate": gate,
        }
        name = layer_name("solve", self.layer.name, b.name, options)
        operands = factor, _operand(b, core), self._origins(gate)
        layer = _tasks(name, self.layout, _solve, options, core, *operands)
        return layer.array(solution[:-1] if b.ndim == 1 else solution, gate.dtype, gate.gpu)

    def _operand(self, layer: Layer, core: str) -> Operand:
        return Operand(layer, (*map(len, self.layout.batch), 1, 1), core)

    def _origins(self, gate: Gate) -> Operand:
        return Operand(self.origins(gate), tuple(map(len, self.layout.batch)), "")


def solve_once(
    a: da.Array, b: da.Array, layout: Layout, gate: Gate, driver: Callable[..., Any]
) -> da.Array | None:
    """Factor and solve by one call of the ``driver``, or None if that would factor twice."""
    if layout.tile or math.isnan(sum(layout.shape)):
        return None
    rhs, solution = plan_rhs(layout, column_chunks(b), gate.dtype, layout.rows, layout.rows)
    if math.prod(map(len, solution)) > layout.blocks:
        return None
    a, b, core = _whole(a, layout), rechunked(b, rhs[: b.ndim]), "ij"[: b.ndim]
    options = {"n": layout.n, "vector": b.ndim == 1, "gate": gate, "driver": driver}
    name = layer_name("solve", a.name, b.name, layout.device, layout.mode.value, options)
    origins = Operand(known_origins(layout.batch), a.numblocks[:-2], "")
    operands = _operand(a, "ii"), _operand(b, core), origins
    layer = _tasks(name, layout, _factor_and_solve, options, core, *operands)
    return layer.array(solution[:-1] if b.ndim == 1 else solution, gate.dtype, gate.gpu)


def stored(F: Factorization) -> tuple[Any, ...]:
    """A record in the form in which a BatchedStore's tasks hold it."""
    leaves, skeleton = flatten(F)
    return *leaves, skeleton


def _tasks(name: str, layout: Layout, *arguments: Any) -> Layer:
    return chunkwise(name, layout.device, *arguments, mode=layout.mode)


def _whole(a: da.Array, layout: Layout) -> da.Array:
    return rechunked(a, (*layout.batch, (layout.m,), (layout.n,)))


def _operand(array: da.Array, core: str) -> Operand:
    return Operand(Layer.of(array), array.numblocks, core)


def _factor(*chunks: Any, algorithm: Callable[..., Any], forms: Any, dtype: Any) -> tuple[Any, ...]:
    """Each part has a shape and a structure as its form, or else None. A base comes before them."""

    def given(chunk: Array, form: tuple[tuple[int, int], Structure] | None) -> Any:
        if form is None:
            return chunk
        return Tiles.whole(backend_of(chunk).cast(checked(chunk, form[0], dtype), dtype), form[1])

    bases = [unflatten(x[-1], x[:-1]) for x in chunks[: len(chunks) - len(forms)]]
    return stored(algorithm(*bases, *map(given, chunks[len(bases) :], forms)))


def _read(values: Any, origin: Any, *, label: str, reader: Reader, gate: Gate) -> Array:
    # Dask passes a list of the chunks along a label that the result lacks.
    while isinstance(values, list):
        values = values[0]
    F = unflatten(values[-1], values[:-1])
    ready = isinstance(F, Results) and label in F.labels
    result = F.arrays[F.labels.index(label)] if ready else reader(F)
    result = pblas.general(result)[0, 0] if isinstance(result, Tiles) else result
    return deliver(result, F.info, origin, gate=gate)


def _read_columns(values: Any, origin: Any, **options: Any) -> Array:
    return _read(values, origin, **options).swapaxes(-1, -2)


def _solve(
    values: Any,
    b: Array,
    origin: Any,
    *,
    sweep: Sweep,
    paired: tuple[int, ...],
    vector: bool,
    gate: Gate,
) -> Array:
    F = unflatten(values[-1], values[:-1])
    b, k = _columns(b, sweep.given[-1], vector, gate)
    X, info = sweep(F, [fold(backend_of(b).cast(b, gate.dtype), F.info.shape, paired)])
    x = X[0] if len(X) == 1 else stack(*X)
    return deliver_solution(x, info, origin, b.shape[:-2], k, gate=gate)


def _factor_and_solve(
    a: Array, b: Array, origin: Any, *, n: int, vector: bool, gate: Gate, driver: Callable[..., Any]
) -> Array:
    checked(a, (n, n), gate.dtype)
    b, k = _columns(b, n, vector, gate)
    x, info = driver(a, fold(b, a.shape[:-2]), gate.dtype)
    return deliver_solution(x, info, origin, b.shape[:-2], k, gate=gate)


def _columns(b: Array, n: int, vector: bool, gate: Gate) -> tuple[Array, int | None]:
    """Check a chunk of right-hand sides, and return it as columns, with the gate's ``k``."""
    if vector:
        return checked(b, (n,), gate.dtype)[:, None], None
    return checked(b, (n, b.shape[-1]), gate.dtype), b.shape[-1]

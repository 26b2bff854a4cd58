"""A factor's data in a Dask graph, and the running of algorithms on it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import dask.array as da
import numpy as np

from mgsolve.algorithms.factored import Factorization, Solver, codes
from mgsolve.flow.arrays import Chunks, Layer, known_origins, measured_origins
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Edges, Structure
from mgsolve.operands import rechunked
from mgsolve.plan.layout import Layout
from mgsolve.stores.gate import Gate
from mgsolve.stores.selection import Selection

Reader = Callable[[Any], Any]
"""Takes a Factorization, and gives an array for each matrix, or Tiles of any structure."""


@dataclass(frozen=True)
class Sweep:
    """A solver, with the edges of the blocks of rows that it takes and of those that it gives."""

    solver: Solver
    given: tuple[int, ...]
    solved: tuple[int, ...]
    codes: Reader | None = codes
    """Says for which matrices the solution has failed. Without it the solver's last tile does."""

    def __call__(self, F: Factorization, B: list[Value]) -> tuple[list[Value], Value]:
        """The solution's tiles, and info."""
        X = self.solver(F, B)
        return (X, self.codes(F)) if self.codes else (X[:-1], X[-1])


@dataclass(frozen=True)
class Part:
    """An array that an algorithm is given, with the batch shape of the layout.

    It comes as Tiles with the edges of its ``grid``, or if it is small and has none, as it is.
    """

    array: da.Array
    grid: tuple[Edges, Edges] | None = None
    structure: Structure = Structure.GENERAL

    @classmethod
    def matrix(cls, array: da.Array, layout: Layout) -> Part:
        """The matrix for which the layout was planned."""
        return cls(array, (layout.rows, layout.columns), layout.storage.structure)

    def aligned(self, layout: Layout) -> Part:
        """In the layout's chunks along the batch, and whole unless it is cut into tiles."""
        core = self.array.chunks[len(layout.batch) :]
        core = core if self.grid and layout.tile else tuple((sum(axis),) for axis in core)
        return replace(self, array=rechunked(self.array, (*layout.batch, *core)))


@dataclass(frozen=True)
class Store(ABC):
    """The graph layer that makes a factor, and the ways to add layers that use it."""

    layout: Layout
    layer: Layer

    @classmethod
    @abstractmethod
    def build(cls, label: str, parts: list[Part], layout: Layout, base: Self | None = None) -> Self:
        """Run the layout's algorithm on the ``parts``, after the record of a ``base`` if any."""

    @abstractmethod
    def select(self, selection: Selection) -> Self:
        """The factors of some of the matrices."""

    @abstractmethod
    def keys(self) -> list[Any]:
        """The tasks that hold the factor and its info, which must persist together."""

    @abstractmethod
    def read(self, label: str, reader: Reader, core: Chunks, gate: Gate) -> da.Array:
        """What ``reader`` gives, which has the chunks ``core`` after the batch's."""

    @abstractmethod
    def solve(self, sweep: Sweep, b: da.Array, gate: Gate) -> da.Array:
        """The solutions for ``b``, of shape (n,) or (..., n, k)."""

    def codes(self, gpu: bool) -> da.Array:
        return self.read("info", codes, (), Gate("ignore", "", True, np.dtype(np.int32), gpu))

    def holding(self, tasks: Mapping[Any, Any]) -> Self:
        """The same factor, with its keys defined by ``tasks``."""
        return replace(self, layer=Layer.on(self.layer.name, tasks))

    def origins(self, gate: Gate) -> Layer | dict[tuple[int, ...], Any]:
        """Where each block of the batch starts, so that an error can say which matrix failed."""
        if not unknown_axes(self.layout.batch):
            return known_origins(self.layout.batch)
        if gate.errors not in ("nan", "ignore"):
            return measured_origins(self.codes(gpu=False))
        return known_origins(tuple((0,) * len(axis) for axis in self.layout.batch))

    def paired_axes(self, b: da.Array) -> tuple[int, ...]:
        """The batch axes, counted from the end, along which both sides have unknown chunks."""
        return tuple(sorted(unknown_axes(self.layout.batch) & unknown_axes(b.chunks[:-2])))


def unknown_axes(chunks: Chunks) -> set[int]:
    """Find the axes, counted from the end, whose chunk sizes are unknown."""
    return {i - len(chunks) for i, axis in enumerate(chunks) if math.isnan(sum(axis))}

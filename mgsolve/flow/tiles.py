"""The containers in which algorithms hold their values, and which say where their tasks run."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from mgsolve.flow.record import Ref, Value, at_home
from scheduler_plugins.keys import FULL_HEIGHT

Edges = tuple[int, ...]
"""Where the tiles along an axis start, and then where the last one stops."""


class Structure(Enum):
    """Which tiles of a matrix are stored, and what stands in the place of the others."""

    GENERAL = "general"
    """All tiles are stored."""
    HERMITIAN = "hermitian"
    """The tiles above the diagonal are the adjoints of those below it."""
    LOWER = "lower"
    """The tiles above the diagonal are zero."""
    UPPER = "upper"
    """The tiles below the diagonal are zero."""

    def stores(self, i: int, j: int) -> bool:
        return self is Structure.GENERAL or (i <= j if self is Structure.UPPER else i >= j)

    @property
    def adjoint(self) -> Structure:
        """The structure of the conjugate transpose."""
        return {Structure.LOWER: Structure.UPPER, Structure.UPPER: Structure.LOWER}.get(self, self)


@dataclass
class Tiles:
    """A matrix, or a stack, cut at the edges ``rows`` and ``columns``.

    Reading a tile gives its latest value. Unless the structure is general, both axes have the same
    edges.
    """

    rows: Edges
    columns: Edges
    dtype: Any
    structure: Structure = Structure.GENERAL
    diagonal_filled: bool = True
    """Are the diagonal tiles right throughout? Of a user's matrix only one triangle may be read."""
    placed: bool = field(default=False, compare=False)
    """Does the task that is assigned to a tile run at that tile's home?"""
    values: dict[tuple[int, int], Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.dtype = np.dtype(self.dtype)

    @classmethod
    def of_input(
        cls, rows: Edges, columns: Edges, dtype: Any, structure: Structure, placed: bool = False
    ) -> Tiles:
        """Room for a user's matrix, which may hold anything outside of its structure's triangle."""
        return cls(rows, columns, dtype, structure, structure is Structure.GENERAL, placed)

    @classmethod
    def whole(cls, chunk: Any, structure: Structure = Structure.GENERAL) -> Tiles:
        """One tile that holds a user's whole matrices."""
        tiles = cls.of_input((0, chunk.shape[-2]), (0, chunk.shape[-1]), chunk.dtype, structure)
        tiles[0, 0] = chunk
        return tiles

    @classmethod
    def awaited(cls, rows: Edges, columns: Edges, dtype: Any) -> Tiles:
        """Placed tiles whose values are all None, to declare a result of a steered program."""
        tiles = cls(rows, columns, dtype, placed=True)
        tiles.values = dict.fromkeys(tiles.positions())
        return tiles

    def blank(self) -> Tiles:
        """The same grid, for a general result."""
        return Tiles(self.rows, self.columns, self.dtype)

    def holding(self, tile: Value, m: int, n: int) -> Tiles:
        """A general m×n matrix of this one tile, which has the place of this matrix's first."""
        tiles = Tiles((0, m), (0, n), self.dtype, placed=self.placed)
        tiles[0, 0] = tile
        return tiles

    @property
    def count(self) -> int:
        """The number of tiles across."""
        return len(self.columns) - 1

    @property
    def row_spans(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise(self.rows))

    def positions(self) -> Iterator[tuple[int, int]]:
        """Those of the tiles that the structure stores, column by column."""
        grid = itertools.product(range(self.count), range(len(self.rows) - 1))
        return ((i, j) for j, i in grid if self.structure.stores(i, j))

    def span(self, i: int, j: int) -> tuple[int, int, int, int]:
        """Where the tile starts and stops: rows, then columns."""
        return self.rows[i], self.rows[i + 1], self.columns[j], self.columns[j + 1]

    def shape(self, i: int, j: int) -> tuple[int, int]:
        return self.rows[i + 1] - self.rows[i], self.columns[j + 1] - self.columns[j]

    def __getitem__(self, position: tuple[int, int]) -> Value:
        return self.values[position]

    def __setitem__(self, position: tuple[int, int], value: Value) -> None:
        if not self.structure.stores(*position):
            raise IndexError(f"A {self.structure.value} matrix stores no tile {position}.")
        if type(value) is Ref:
            value.node.shape = self.shape(*position)
        if self.placed:
            at_home(value, position if len(self.rows) > 2 else (FULL_HEIGHT, position[1]))
        self.values[position] = value


class CyclicList(list[Value]):
    """Values that are dealt out to the workers in turn, as block columns are."""

    def __init__(self, values: Iterable[Value] = ()) -> None:
        super().__init__(values)
        for i, value in enumerate(self):
            at_home(value, (FULL_HEIGHT, i))

"""What a factorization leaves behind, and what all of them do with it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mgsolve.backends import backend_of
from mgsolve.flow.record import Ref, Tiles, Value
from mgsolve.kernels.status import column_sums, one_norm
from mgsolve.kernels.tiles import identity


@dataclass(frozen=True)
class Factored:
    tiles: Tiles
    info: Value
    norm: Value = None
    """The 1-norm of the matrix that was factored, where it is kept."""
    steps: Sequence[tuple[Value, ...]] = ((),)
    """What each step made besides its tiles, such as pivots."""
    spectrum: tuple[Value, ...] = ()
    """What a routine that forms its factors, such as an eigenvalue solver, made besides a tile."""
    scales: Value = None
    """How the matrix was scaled before it was factored, as ``kernels/safe_range.py`` explains."""

    def values(self) -> list[Value]:
        found: list[Value] = []
        self.map(found.append)
        return found

    def pack(self) -> tuple[Any, ...]:
        """A factor of one tile as plain tuples, which Dask can size, send and spill."""
        return self.tiles[0, 0], self.info, self.norm, self.steps[0], self.spectrum, self.scales

    @classmethod
    def unpack(cls, packed: tuple[Any, ...]) -> Factored:
        tile, info, norm, step, spectrum, scales = packed
        return cls(Tiles.whole(tile), info, norm, [step], spectrum, scales)

    def map(self, change: Callable[[Value], Value]) -> Factored:
        tiles = self.tiles.blank()
        tiles.values = {position: change(tile) for position, tile in self.tiles.values.items()}
        norm, scales = (None if x is None else change(x) for x in (self.norm, self.scales))
        steps = [tuple(map(change, step)) for step in self.steps]
        spectrum = tuple(map(change, self.spectrum))
        return Factored(tiles, change(self.info), norm, steps, spectrum, scales)


Solver = Callable[[Factored, list[Value]], list[Value]]
"""Solves for one block column of right-hand sides, given as its tiles from top to bottom."""


def at_once(routine: str, A: Tiles, *operands: Value, **options: Any) -> Any:
    """The back end's fused ``routine``, if it has one and A is a chunk in memory; or else None."""
    tile = A[0, 0]
    if isinstance(tile, Ref) or len(A.values) > 1:
        return None
    return backend_of(tile).fused(routine, tile, *operands, **options)


def norm(A: Tiles, diagonal: tuple[str, ...] = (), elsewhere: tuple[str, ...] = ()) -> Value:
    """The 1-norm, from ``column_sums`` with these arguments on the diagonal tiles and elsewhere."""
    sums = (column_sums(A[i, j], *(diagonal if i == j else elsewhere)) for i, j in A.values)
    return one_norm(*sums, spans=tuple(A.span(i, j) for i, j in A.values))


def codes(F: Factored) -> Value:
    return F.info


def by_columns(
    rows: tuple[int, ...], columns: tuple[int, ...], dtype: Any, make: Callable[[int, int], Any]
) -> Tiles:
    """A result whose block column between two edges has the tiles ``make(left, right)``."""
    X = Tiles(rows, columns, dtype)
    for j, span in enumerate(itertools.pairwise(columns)):
        for i, tile in enumerate(make(*span)):
            X[i, j] = tile
    return X


def identity_column(F: Factored, left: int, right: int) -> list[Value]:
    eye = Tiles(F.tiles.rows, (left, right), F.tiles.dtype)
    for i in range(len(eye.row_spans)):
        eye[i, 0] = identity(F.info, eye.span(i, 0), eye.dtype)
    return list(eye.values.values())


def solve_identity(F: Factored, solve: Solver) -> Tiles:
    A = F.tiles
    return by_columns(A.rows, A.columns, A.dtype, lambda *span: solve(F, identity_column(F, *span)))

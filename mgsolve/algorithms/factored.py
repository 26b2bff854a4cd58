"""What a factorization leaves behind, and what all of them do with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mgsolve.flow.record import Tiles, Value
from mgsolve.kernels.status import column_sums, one_norm
from mgsolve.kernels.tiles import identity


@dataclass(frozen=True)
class Factored:
    tiles: Tiles
    info: Value
    norm: Value
    """The 1-norm of the matrix that was factored."""
    steps: Sequence[tuple[Value, ...]] = ((),)
    """What each step made besides its tiles, such as pivots."""

    def values(self) -> tuple[Value, ...]:
        extras = (value for step in self.steps for value in step)
        return (*self.tiles.values.values(), self.info, self.norm, *extras)

    @classmethod
    def of_one_tile(cls, values: tuple[Value, ...]) -> Factored:
        """Undo ``values``."""
        tile, info, norm, *extras = values
        return cls(Tiles.whole(tile), info, norm, [tuple(extras)])

    def map(self, change: Callable[[Value], Value]) -> Factored:
        tiles = self.tiles.blank()
        tiles.values = {position: change(tile) for position, tile in self.tiles.values.items()}
        steps = [tuple(map(change, step)) for step in self.steps]
        return Factored(tiles, change(self.info), change(self.norm), steps)


Solver = Callable[[Factored, list[Value]], list[Value]]
"""Solves for one block column of right-hand sides, given as its tiles from top to bottom."""


def norm(A: Tiles, diagonal: tuple[str, ...] = (), elsewhere: tuple[str, ...] = ()) -> Value:
    """The 1-norm, from ``column_sums`` with these arguments on the diagonal tiles and elsewhere."""
    sums = (column_sums(A[i, j], *(diagonal if i == j else elsewhere)) for i, j in A.values)
    return one_norm(*sums, spans=tuple(A.span(i, j) for i, j in A.values))


def codes(F: Factored) -> Value:
    return F.info


def solve_identity(F: Factored, solve: Solver) -> Tiles:
    X = F.tiles.blank()
    for j in range(X.count):
        B = [identity(F.info, X.span(i, j), X.dtype) for i in range(len(X.row_spans))]
        for i, tile in enumerate(solve(F, B)):
            X[i, j] = tile
    return X

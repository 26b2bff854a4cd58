"""What every factorization leaves behind, and what several of them do with it."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mgsolve.algorithms import pblas
from mgsolve.backends.protocol import Part
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Edges, Structure, Tiles
from mgsolve.flow.trees import STATIC, Record
from mgsolve.kernels.status import column_sums, one_norm
from mgsolve.kernels.tiles import identity


class Factorization(Record):
    """The base of the methods' records. Each is a frozen dataclass whose first field is an array.

    A record lists all of its fields itself, including those that its bases promise.
    """

    info: Value
    """Each matrix's code."""


class SolvingFactors(Factorization, ABC):
    """A factorization by which right-hand sides are solved for, in blocks of rows."""

    anorm: Value
    """The 1-norm of the matrix as it was factored. It is NaN just if NaN or inf was read."""
    scales: Value
    """How the matrix was scaled before it was factored, as ``kernels/safe_range.py`` explains."""

    @property
    @abstractmethod
    def grid(self) -> Tiles:
        """Tiles that have the edges and the dtype of the factored matrix."""


@dataclass(frozen=True)
class Solution(Record):
    """What a solve gives that keeps no factor."""

    x: Value = None
    info: Value = None


@dataclass(frozen=True)
class Results(Factorization):
    """The very arrays that will be read, from a routine that keeps no factor."""

    arrays: list[Value]
    info: Value
    labels: tuple[str, ...] = field(metadata=STATIC)
    """The label under which each array is read."""


@dataclass(frozen=True)
class Shortcut:
    """A fused routine that gives all that will be read of a factorization, and then info."""

    routine: str
    labels: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)


Solver = Callable[[Any, list[Value]], list[Value]]
"""Takes a record and one block column of right-hand sides, as its tiles from top to bottom."""


def parts(A: Tiles, i: int, j: int) -> tuple[Part, ...]:
    """What ``column_sums`` should read of a tile, for itself and for its mirror image."""
    if A.structure is not Structure.HERMITIAN:
        return ()
    return ("hermitian", "strict") if i == j else ("full", "full")


def norm(A: Tiles) -> Value:
    """The 1-norm of A."""
    A = A if A.structure is Structure.HERMITIAN else pblas.filled(A)
    sums = (column_sums(A[i, j], *parts(A, i, j)) for i, j in A.values)
    return one_norm(*sums, spans=tuple(A.span(i, j) for i, j in A.values))


def codes(F: Factorization) -> Value:
    """Read each matrix's info code."""
    return F.info


def by_columns(rows: Edges, columns: Edges, dtype: Any, make: Callable[[int, int], Any]) -> Tiles:
    """A result whose block column between two edges has the tiles ``make(left, right)``."""
    X = Tiles(rows, columns, dtype)
    for j, span in enumerate(itertools.pairwise(columns)):
        for i, tile in enumerate(make(*span)):
            X[i, j] = tile
    return X


def identity_column(F: SolvingFactors, left: int, right: int) -> list[Value]:
    """These columns of the identity, as right-hand sides for F."""
    eye = Tiles(F.grid.rows, (left, right), F.grid.dtype)
    for i in range(len(eye.row_spans)):
        eye[i, 0] = identity(F.info, eye.span(i, 0), eye.dtype)
    return list(eye.values.values())


def solve_identity(F: SolvingFactors, solve: Solver) -> Tiles:
    """What ``solve`` makes of the identity."""
    A = F.grid
    return by_columns(A.rows, A.columns, A.dtype, lambda *span: solve(F, identity_column(F, *span)))

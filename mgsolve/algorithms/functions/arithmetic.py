"""What the programs for matrix functions share. They decide for each matrix alone, on the host.

So a number here is a NumPy array with a value for each matrix, or one value for all.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mgsolve.algorithms import dispatch, pblas
from mgsolve.algorithms.factored import Factorization, norm
from mgsolve.algorithms.lu import LUFactors
from mgsolve.flow.record import Value
from mgsolve.flow.steering import now
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.dense import scaled_sum
from mgsolve.kernels.status import beside


@dataclass(frozen=True)
class FunctionValue(Factorization):
    """f(A)"""

    X: Tiles
    info: Value = None

    @classmethod
    def awaited(cls, A: Tiles) -> "FunctionValue":
        return cls(Tiles.awaited(A.rows, A.columns, A.dtype))

    @classmethod
    def of(cls, X: Tiles, codes: Any) -> "FunctionValue":
        """With these codes, which are on the host."""
        return cls(
            pblas.each(X, lambda *place: X[place]), beside(X[0, 0], np.asarray(codes, np.int32))
        )


def one_norm(A: Tiles) -> np.ndarray:
    """It is NaN just if A holds NaN or inf, and at most the largest float64."""
    return np.minimum(now(norm(A)), np.finfo(float).max)


def combination(*terms: tuple[Any, Tiles], shift: Any = 0) -> Tiles:
    """The sum of the matrices times their numbers, plus shift · I. A number of 0 wipes out NaN."""
    weights, like = tuple(weight for weight, _ in terms), terms[0][1]

    def make(i: int, j: int) -> Value:
        return scaled_sum(*(X[i, j] for _, X in terms), weights=weights, shift=shift * (i == j))

    return pblas.each(like, make)


def chosen(wanted: np.ndarray, X: Tiles, Y: Tiles) -> Tiles:
    """X for the matrices that are ``wanted``, and Y for the others."""
    return X if wanted.all() else combination((1.0 * wanted, X), (1.0 * ~wanted, Y))


def factored(A: Tiles) -> LUFactors:
    """The LU factors of a matrix in square tiles, whose norm is near 1."""
    return dispatch.factor_lu(pblas.regrid(A, (0, A.rows[-1]), A.columns), in_range=True)


def solved(F: LUFactors, B: Tiles) -> Tiles:
    """A⁻¹ B"""
    columns = pblas.regrid(B, F.LU.rows, B.columns)
    X = pblas.each(columns, lambda _, j: dispatch.solve_lu(F, [columns[0, j]])[0])
    return pblas.regrid(X, B.rows, B.columns)

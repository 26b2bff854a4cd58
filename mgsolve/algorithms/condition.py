"""The 1-norm condition estimator of Hager and Higham, which LAPACK's gecon and pocon use too.

Vectors come in blocks of rows. Each that goes into a solve is scaled by about √‖A‖, so that neither
it nor the solution leaves the range merely because the matrix is tiny or huge.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mgsolve.algorithms.factored import Solver, SolvingFactors
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two
from mgsolve.errors import ILL_CONDITIONED
from mgsolve.flow.record import Ref, Value, kernel
from mgsolve.kernels.tiles import constant

# LAPACK's largest number of steps. Each gives a lower bound on ‖A⁻¹‖, and the best one counts. A
# graph cannot stop early, so it takes them all, even if they only repeat one another.
_STEPS = 4
SOLVES = 2 * _STEPS + 1


def rcond(F: SolvingFactors, solve: Solver, solve_adjoint: Solver) -> Value:
    """An estimate of 1 / (‖A‖₁ ‖A⁻¹‖₁), from solves with A and with Aᴴ."""
    blocks, n, dtype = F.grid.row_spans, F.grid.rows[-1], F.grid.dtype
    if n == 0:
        return constant(F.info, 1, (), float)
    y = solve(F, [probes(F.anorm, rows, n, dtype) for rows in blocks])
    lengths, j = [longest(*y)], None
    for _ in range(_STEPS):
        last = j
        j = peak(*solve_adjoint(F, [signs(block, F.anorm) for block in y]))  # argmax |A⁻ᴴ sign(y)|
        if last is not None and type(j) is not Ref and (j == last).all():
            break
        y = solve(F, [unit_vector(j, F.anorm, rows, dtype) for rows in blocks])  # A⁻¹ ej
        lengths.append(longest(*y))
    return reciprocal_condition(F.anorm, F.info, *lengths)


def required(F: Any, estimate: Callable[[Any], Value], least: float) -> Any:
    """The same factor, in which a matrix fails if its rcond's ``estimate`` is below ``least``."""
    return replace(F, info=_ill_conditioned(F.info, estimate(F), least))


@kernel(small=True)
def _ill_conditioned(info: Array, found: Array, least: float) -> Array:
    return backend_of(info).xp.where((info == 0) & (found < least), np.int32(ILL_CONDITIONED), info)


@kernel()
def probes(norm: Array, rows: tuple[int, int], n: int, dtype: Any) -> Array:
    """LAPACK's two fixed vectors, of 1-norm at most 1: a constant one, and an alternating ramp."""
    i = np.arange(*rows)
    ramp = (1 - 2 * (i % 2)) * (1 + i / max(n - 1, 1)) / (1.5 * n)
    return _scaled(
        backend_of(norm).adopt(np.stack([np.full(len(i), 1 / n), ramp], -1)), norm, dtype
    )


@kernel()
def signs(y: Array, norm: Array) -> Array:
    """The signs of the first column, with 1 for 0."""
    xp, first = backend_of(y).xp, y[..., :1]
    return _scaled(xp.where(first == 0, 1, first / xp.abs(first)), norm, y.dtype)


@kernel(small=True)
def peak(*z: Array) -> Array:
    """The row of the largest magnitude."""
    xp = backend_of(z[0]).xp
    return xp.abs(xp.concatenate(z, -2))[..., 0].argmax(-1)


@kernel()
def unit_vector(row: Array, norm: Array, rows: tuple[int, int], dtype: Any) -> Array:
    """These rows of the unit vector whose 1 is in ``row``, scaled for a solve."""
    return _scaled(backend_of(norm).xp.arange(*rows)[:, None] == row[..., None, None], norm, dtype)


@kernel(small=True)
def longest(*y: Array) -> Array:
    """The largest 1-norm of a column."""
    return sum(map(backend_of(y[0]).column_sums, y[1:]), backend_of(y[0]).column_sums(y[0])).max(-1)


@kernel(small=True)
def reciprocal_condition(norm: Array, info: Array, *lengths: Array) -> Array:
    """1 / (‖A‖ ‖A⁻¹‖), and 0 where a solve broke down or overflowed."""
    xp = backend_of(norm).xp
    condition = xp.stack(lengths).max(0) * (norm / _length(norm))
    return xp.where((info == 0) & (condition > 0), 1 / condition, 0)


def _scaled(x: Array, norm: Array, dtype: Any) -> Array:
    return (x * _length(norm)[..., None, None]).astype(dtype, copy=False)


def _length(norm: Array) -> Array:
    xp = backend_of(norm).xp
    return power_of_two(xp, norm**-0.5, np.float64)

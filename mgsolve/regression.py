"""``regress``: weighted least squares with gaps, and the statistics of its coefficients."""

import math
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from mgsolve import checks, operands
from mgsolve.cutoffs import default_cutoff, relative_cutoff
from mgsolve.flow.arrays import Chunks
from mgsolve.solvers.columnwise import Columnwise
from mgsolve.stores.gate import Gate

_DOUBLE = np.dtype(np.float64)
_BAD_WEIGHT = "has a weight that is negative, NaN or inf, in row {} counting from 1"


class RegressResult(NamedTuple):
    coefficients: Any
    stderr: Any
    covariance: Any
    residuals: Any
    rank: Any
    count: Any


def regress(
    a: Any, b: Any, *, weights: Any = None, rcond: float | None = None, errors: str = "raise"
) -> RegressResult:
    """Fit each column of ``b`` to the design ``a`` by weighted least squares.

    ``a`` is (..., m, n), ``b`` is (m,) or (..., m, k), and ``weights`` broadcast to ``b``. Each
    column leaves out the rows where it is NaN, and those of weight 0. The results are defined as in
    statsmodels' WLS, and lack the axis k if ``b`` is a vector:

    - ``coefficients`` and their standard errors ``stderr``, (..., n, k);
    - their ``covariance``, (..., k, n, n);
    - ``residuals``, the weighted sum of their squares; the ``rank`` of the weighted design; and the
      ``count`` of the rows that were used, each (..., k).

    A column whose rank is below n gets NaN, apart from its rank and count, and raises nothing. One
    with exactly n rows has no standard errors. Singular values up to ``rcond`` times the largest
    count as zero, by default max(m, n) times double precision's eps. A column fails if a row that
    it uses holds NaN or inf, or has a negative weight. The arithmetic is in double precision.
    """
    checks.errors(errors)
    a = operands.matrices(a, square=False)
    b = operands.right_hand_side(b, a.shape)
    dtype, n, vector = checks.working_dtype(a=a, b=b), a.shape[-1], b.ndim == 1
    rcond = relative_cutoff(rcond, default_cutoff(a.shape, _DOUBLE), _DOUBLE)
    weights = None if weights is None else _weights(weights, b.shape)
    if vector:
        b, weights = b[:, None], None if weights is None else weights[..., None]
    problems, real = Columnwise(a, b, weights, True, rcond), np.finfo(dtype).dtype

    def read(name: str, core: Chunks, kind: Any, output: str = "errors") -> da.Array:
        gate = Gate(errors, _BAD_WEIGHT, False, np.dtype(kind), problems.gpu, "column")
        if len(core) == 1 and not vector:
            return problems.store(output).read_columns(name, n, gate)
        x = problems.store(output).read(name, None, core, gate)
        return x[(..., 0, *[slice(None)] * len(core))] if vector else x

    return RegressResult(
        read("x", ((n,),), dtype),
        read("stderr", ((n,),), real),
        read("covariance", ((n,), (n,)), dtype, "covariance"),
        read("residuals", (), real),
        read("rank", (), np.int32),
        read("count", (), np.int64),
    )


def _weights(value: Any, shape: tuple[Any, ...]) -> da.Array:
    weights = operands.lazy("weights", value)
    if weights.dtype.kind == "c":
        raise TypeError(f"weights has dtype {weights.dtype}; pass real numbers, 0 or more.")
    pairs = zip(weights.shape[::-1], shape[::-1], strict=False)
    fits = all(
        ours in (1, theirs) or (math.isnan(ours) and math.isnan(theirs)) for ours, theirs in pairs
    )
    if weights.ndim > len(shape) or not fits:
        by_row = len(shape) > 1 and weights.shape[-1] == shape[-2]
        remedy = "make each pair of axes equal, or that of the weights 1"
        remedy = "for one weight a row, pass weights[..., None]" if by_row else remedy
        raise ValueError(
            f"weights of shape {weights.shape} do not broadcast to b's shape, {shape}; {remedy}."
        )
    return weights

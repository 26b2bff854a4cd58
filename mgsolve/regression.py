"""``regress``: weighted least squares with gaps, and the statistics of its coefficients."""

import math
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from mgsolve import checks, operands
from mgsolve.cutoffs import cutoff_by_shape, default_cutoff
from mgsolve.flow.arrays import Chunks
from mgsolve.solvers.columnwise import Columnwise
from mgsolve.solvers.tables import TableColumnwise
from mgsolve.stores.gate import Gate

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

    Each column leaves out the rows where it is NaN, and those of weight 0. The results are defined
    as in statsmodels' WLS, and the arithmetic is in double precision. A column whose rank is below
    n gets NaN, apart from its rank and count, and raises nothing.

    Parameters
    ----------
    a : array of shape (..., m, n)
        It may be a table with an unknown number of rows.
    b : array of shape (m,) or (..., m, k)
        If it is a vector, the results have no axis k.
    weights : array that broadcasts to ``b``, optional
    rcond : float, optional
        Singular values up to this share of the largest count as zero. The default is max(m, n)
        times double precision's eps, but at most √eps.
    errors : {"raise", "nan"}
        Whether a column that fails raises when its result is computed, or gives NaN.

    Returns
    -------
    coefficients, stderr : lazy arrays of shape (..., n, k)
        A column with exactly n rows has NaN for its standard errors.
    covariance : lazy array of shape (..., k, n, n)
    residuals, rank, count : lazy arrays of shape (..., k)
        They are the weighted sum of the squared residuals, the rank of the weighted design, and the
        number of rows that were used.

    Raises
    ------
    LinAlgError
        If a row that a column uses holds NaN or inf, or has a negative weight.

    Examples
    --------
    >>> fit = mg.regress([[1, 0], [1, 1], [1, 2], [1, 3]], [1, np.nan, 5, 7])
    >>> fit.coefficients.compute().round(12), int(fit.count)
    (array([1., 2.]), 3)
    """
    checks.errors(errors)
    a, cutoff = (
        operands.matrices(a, square=False, table=True),
        cutoff_by_shape(rcond, default_cutoff),
    )
    table = operands.is_table(a)
    b = operands.beside_table("b", b, a) if table else operands.right_hand_side(b, a.shape)
    dtype, n, vector = checks.working_dtype(a=a, b=b), a.shape[-1], b.ndim == 1
    weights = None if weights is None else _weights(weights, b.shape)
    if vector:
        b, weights = b[:, None], None if weights is None else weights[..., None]
    problems = (
        TableColumnwise(a, b, weights, cutoff)
        if table
        else Columnwise(a, b, weights, True, cutoff(a.shape))
    )
    real = np.finfo(dtype).dtype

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
    sizes = weights.shape
    if len(shape) < 3 and len(sizes) == len(shape) and sizes[0] != 1 and math.isnan(shape[0]):
        sizes = (math.nan, *sizes[1:])  # A table's rows are paired as they are computed.
    pairs = zip(sizes[::-1], shape[::-1], strict=False)
    fits = all(
        ours in (1, theirs) or (math.isnan(ours) and math.isnan(theirs)) for ours, theirs in pairs
    )
    if weights.ndim > len(shape) or not fits:
        by_row = len(shape) > 1 and (sizes[-1] == shape[-2] or math.isnan(sizes[-1]))
        remedy = "make each pair of axes equal, or that of the weights 1"
        remedy = "for one weight a row, pass weights[..., None]" if by_row else remedy
        raise ValueError(
            f"weights of shape {weights.shape} do not broadcast to b's shape, {shape}; {remedy}."
        )
    return weights

"""``lstsq``, ``pinv`` and ``matrix_rank``: the functions that decide a numerical rank."""

from numbers import Real
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands, settings
from mgsolve.algorithms.factored import Shortcut
from mgsolve.cutoffs import count_above, default_cutoff, numpys_cutoff, relative_cutoff, tolerance
from mgsolve.factors.svd import DoubleSVD, DoubleValues, SingularValues
from mgsolve.plan.tiling import is_whole
from mgsolve.solvers.columnwise import Columnwise
from mgsolve.solvers.missing import each_column_alone
from mgsolve.solvers.one_pass import fit_in_one_pass
from mgsolve.stores.gate import Gate

_UNSET: Any = object()
_DOUBLE = np.dtype(np.float64)
_NARROW, _FEW_RHS = 64, 8  # With more columns in a or in b, a blocked QR that is kept is quicker.


class LstsqResult(NamedTuple):
    x: Any
    residuals: Any
    rank: Any
    s: Any


def lstsq(
    a: Any,
    b: Any,
    rcond: float | None = None,
    *,
    nan_policy: str = "propagate",
    errors: str = "raise",
) -> LstsqResult:
    """``(x, residuals, rank, s)``, where x has the least norm of all that minimize ‖b − a x‖.

    ``a`` is (..., m, n) and ``b`` is (m,) or (..., m, k). ``residuals`` is each column's ‖b − a x‖²
    if m > n, whatever the rank, and is empty otherwise. With ``nan_policy="omit"`` each column of
    ``b`` drops the rows where it is NaN, and gets a rank and singular values of its own. As in
    NumPy, single precision is computed in double, and ``rcond`` is by default max(m, n) times
    double precision's eps.
    """
    checks.errors(errors)
    checks.option("nan_policy", nan_policy, ("propagate", "omit"))
    a = operands.matrices(a, square=False)
    b = operands.right_hand_side(b, a.shape)
    dtype = checks.working_dtype(a=a, b=b)
    rcond = relative_cutoff(rcond, numpys_cutoff(a.shape, _DOUBLE), _DOUBLE)
    if nan_policy == "propagate" and (results := fit_in_one_pass(a, b, rcond, errors)):
        return LstsqResult(*results)
    columns = b[:, None] if b.ndim == 1 else b
    omit = nan_policy == "omit"
    if _suits_columnwise(a, columns, omit):
        x, residuals, rank, s = _fit_columnwise(a, columns, omit, rcond, errors)
    elif omit:
        x, residuals, rank, s = _fit(*each_column_alone(a, columns), rcond, errors)
        x = operands.transposed(x[..., 0])
        residuals = residuals[..., 0] if residuals.shape[-1] else _no_residuals(x)
    else:
        x, residuals, rank, s = _fit(a, columns, rcond, errors)
    if omit and b.ndim == 1:
        rank, s = rank[..., 0], s[..., 0, :]
    residuals, s = (operands.cast(y, np.finfo(dtype).dtype) for y in (residuals, s))
    return LstsqResult(operands.cast(x[..., 0] if b.ndim == 1 else x, dtype), residuals, rank, s)


def pinv(
    a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET, errors: str = "raise"
) -> da.Array:
    """The pseudo-inverse. Singular values up to ``rcond`` times the largest count as zero.

    As in NumPy, the default is 1e-15, ``rtol`` is another name for it, and ``rtol=None`` means
    max(m, n) · eps. Either may have a value for each matrix. It computes in double precision.
    """
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("rcond and rtol are two names for one option; pass only one.")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else rtol
    a = operands.matrices(a, square=False)
    dtype, hermitian = checks.working_dtype(a=a), checks.flag("hermitian", hermitian)
    if rcond is None or isinstance(rcond, Real):
        cutoff = relative_cutoff(rcond, numpys_cutoff(a.shape, dtype), dtype)
        shortcut = None if hermitian else Shortcut("pinv_adjoint", ("pinv",), {"rcond": cutoff})
        f = DoubleSVD._only_for(shortcut, a, hermitian=hermitian, errors=errors)
        return operands.cast(f._pinv(cutoff), dtype)
    f = DoubleSVD(a, hermitian=hermitian, errors=errors)
    s = f._scaled_values
    kept = s > operands.per_matrix("rcond", rcond, s)[..., None] * s[..., :1]
    scaled = f.U * (kept / da.where(kept, s, 1))[..., None, :]
    inverse = operands.transposed(scaled @ f.Vh, conjugate=True) * f._scale[..., None, None]
    return operands.cast(inverse, dtype)


def matrix_rank(
    A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None, errors: str = "raise"
) -> da.Array:
    """How many singular values exceed ``tol``, or else ``rtol`` times the largest.

    The default ``rtol`` is that of ``SVD.rank``. Either may have a value for each matrix. Under
    ``errors="nan"`` a failed matrix has rank -1.
    """
    if tol is not None and rtol is not None:
        raise ValueError("tol and rtol exclude each other; pass only one.")
    a = operands.lazy("A", A)
    a, hermitian = a.reshape(-1, 1) if a.ndim < 2 else a, checks.flag("hermitian", hermitian)
    if tol is None and rtol is None:
        rtol = default_cutoff(operands.matrices(a, hermitian).shape, checks.working_dtype(a=a))
    if isinstance(bound := rtol if tol is None else tol, Real):
        options: dict[str, Any] = {"bound": tolerance(bound), "relative": tol is None}
        shortcut = None if hermitian else Shortcut("rank", ("rank",), options)
        f = SingularValues._only_for(shortcut, a, hermitian=hermitian, errors=errors)
        return f._count_above(**options)
    f = SingularValues(a, hermitian=hermitian, errors=errors)
    if tol is None:
        return count_above(f._scaled_values, rtol, relative=True)
    return count_above(f.S, tol, relative=False)


def _suits_columnwise(a: da.Array, b: da.Array, omit: bool) -> bool:
    """Is it quickest to reduce each column's problem by itself, and to keep no factor?"""
    (m, n), k = a.shape[-2:], b.shape[-1]
    if not (0 < n <= min(m, _NARROW) and k):
        return False
    pairs = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    own = 2 < a.ndim >= b.ndim and all(ours != 1 or theirs == 1 for ours, theirs in pairs)
    return omit or (own and k <= _FEW_RHS and is_whole(a.chunks, settings.tile_size()))


def _fit_columnwise(a: da.Array, b: da.Array, omit: bool, rcond: float, errors: str) -> LstsqResult:
    problems, (m, n) = Columnwise(a, b, None, omit, rcond), a.shape[-2:]
    dtype, columns = checks.working_dtype(a=a, b=b), () if omit else ((b.shape[-1],),)

    def gate(kind: Any) -> Gate:
        return Gate(errors, methods.SVD_CAUSE, False, np.dtype(kind), problems.gpu)

    solved, real = problems.store("solution"), gate(np.finfo(dtype).dtype)
    if omit:
        x = solved.read_columns("x", n, gate(dtype))
        s = problems.store("singular values").read("s", None, ((n,),), real)
    else:
        x = solved.read("x", None, ((n,), *columns), gate(dtype))
        s = DoubleValues(a, errors=errors).S
    residuals = solved.read("residuals", None, columns, real) if m > n else _no_residuals(x)
    return LstsqResult(x, residuals, solved.read("rank", None, (), gate(np.int32)), s)


def _fit(a: da.Array, b: da.Array, rcond: float, errors: str) -> LstsqResult:
    f, (m, n) = DoubleSVD(a, errors=errors), a.shape[-2:]
    x = f._least_squares(b, rcond, residuals=m > n)
    residuals = x[..., n, :].real if m > n else _no_residuals(x)
    if m > n and not f._layout.tile and b.size > a.size:  # The residuals would cost more than x.
        x = f._least_squares(b, rcond, residuals=False)
    return LstsqResult(x[..., :n, :], residuals, f.rank(rcond).astype(np.int32), f.S)


def _no_residuals(x: da.Array) -> da.Array:
    """An empty real vector for each matrix of ``x``, in its type of chunk."""
    return x[..., :0].real.sum(-2)

"""``lstsq``, ``pinv`` and ``matrix_rank``: the functions that decide a numerical rank."""

from numbers import Real
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands, settings, spellings
from mgsolve.algorithms.factored import Shortcut
from mgsolve.cutoffs import (
    Cutoff,
    count_above,
    cutoff_by_shape,
    default_cutoff,
    numpys_cutoff,
    relative_cutoff,
    tolerance,
)
from mgsolve.factors.svd import DoubleSVD, DoubleValues, SingularValues
from mgsolve.plan.tiling import is_whole
from mgsolve.solvers.columnwise import Columnwise
from mgsolve.solvers.missing import each_column_alone
from mgsolve.solvers.one_pass import fit_in_one_pass
from mgsolve.solvers.tables import TableColumnwise, fit_table
from mgsolve.stores.gate import Gate

_UNSET: Any = object()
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
    cond: float | None = None,
    nan_policy: str = "propagate",
    errors: str = "raise",
    **options: Any,
) -> LstsqResult:
    """Find the x that minimizes ‖b − a x‖, and the one of least norm if there are several.

    Parameters
    ----------
    a : array of shape (..., m, n)
        It may be a table with an unknown number of rows.
    b : array of shape (m,) or (..., m, k)
    rcond, cond : float, optional
        NumPy's and SciPy's names for one option. Singular values up to this share of the largest
        count as zero. As in NumPy, the arithmetic is in double precision, and the default is
        max(m, n) times its eps.
    nan_policy : {"propagate", "omit"}
        With "omit", each column of ``b`` drops the rows where it is NaN, and gets a rank and
        singular values of its own.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    x : lazy array of shape (..., n) or (..., n, k)
    residuals : lazy array of shape (..., k)
        It holds each column's ‖b − a x‖² if m > n, whatever the rank, and is empty otherwise.
    rank : lazy array of shape (...)
    s : lazy array of shape (..., min(m, n))
        These are the singular values of ``a``.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or its SVD does not converge.

    Examples
    --------
    >>> mg.lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5]).x.compute().round(12)
    array([1., 2.])
    """
    spellings.accept("lstsq", options)
    checks.errors(errors)
    checks.option("nan_policy", nan_policy, ("propagate", "omit"))
    if cond is not None and rcond is not None:
        raise ValueError("rcond and cond are two names for one option; pass only one.")
    cutoff = cutoff_by_shape(rcond if cond is None else cond, numpys_cutoff)
    a = operands.matrices(a, square=False, table=True)
    if operands.is_table(a):
        return _fit_table(a, operands.beside_table("b", b, a), nan_policy, cutoff, errors)
    b = operands.right_hand_side(b, a.shape)
    dtype, rcond = checks.working_dtype(a=a, b=b), cutoff(a.shape)
    if nan_policy == "propagate" and (results := fit_in_one_pass(a, b, rcond, errors)):
        return LstsqResult(*results)
    columns = b[:, None] if b.ndim == 1 else b
    omit = nan_policy == "omit"
    if _suits_columnwise(a, columns, omit):
        problems = Columnwise(a, columns, None, omit, rcond)
        x, residuals, rank, s = _read_columnwise(problems, a, columns, omit, errors)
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
    a: Any,
    rcond: Any = None,
    hermitian: bool = False,
    *,
    rtol: Any = _UNSET,
    atol: Any = None,
    return_rank: bool = False,
    errors: str = "raise",
    **options: Any,
) -> Any:
    """Compute the pseudo-inverse, in double precision.

    Parameters
    ----------
    a : array of shape (..., m, n)
    rcond, rtol : float, or an array with a value for each matrix
        Two names for one option. Singular values up to this share of the largest count as zero. As
        in NumPy, the default is 1e-15, and ``rtol=None`` means max(m, n) · eps.
    hermitian : bool
        ``a`` is Hermitian, and only its lower triangle is read.
    atol : float, or an array with a value for each matrix
        As in SciPy, it is added to the bound up to which singular values count as zero.
    return_rank : bool
        Give the rank too. With this or ``atol``, the default ``rtol`` is SciPy's, max(m, n) · eps.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    inverse : lazy array of shape (..., n, m)
    rank : lazy array of shape (...)
        It is given only with ``return_rank``, and is -1 for a matrix that has failed.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or its SVD does not converge.

    Examples
    --------
    >>> mg.pinv([[1, 1]]).compute().round(12)
    array([[0.5],
           [0.5]])
    """
    spellings.accept("pinv", options)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("rcond and rtol are two names for one option; pass only one.")
    scipys = checks.flag("return_rank", return_rank) or atol is not None
    if rcond is None:
        rcond = rtol if rtol is not _UNSET else None if scipys else 1e-15
    a = operands.matrices(a, square=False)
    dtype, hermitian = checks.working_dtype(a=a), checks.flag("hermitian", hermitian)
    if number := rcond is None or isinstance(rcond, Real):
        rcond = relative_cutoff(rcond, numpys_cutoff(a.shape, dtype), dtype)
    if number and not scipys:
        shortcut = None if hermitian else Shortcut("pinv_adjoint", ("pinv",), {"rcond": rcond})
        f = DoubleSVD._only_for(shortcut, a, hermitian=hermitian, errors=errors)
        return operands.cast(f._pinv(rcond), dtype)
    f = DoubleSVD(a, hermitian=hermitian, errors=errors)
    s, scale = f._scaled_values, f._scale[..., None]
    bound = operands.per_matrix("rcond", rcond, s)[..., None] * s[..., :1]
    if atol is not None:
        atol = checks.not_negative("atol", atol) if isinstance(atol, Real) else atol
        bound = bound + operands.per_matrix("atol", atol, s)[..., None] * scale
    kept = s > bound
    scaled = f.U * (kept / da.where(kept, s, 1))[..., None, :]
    inverse = operands.transposed(scaled @ f.Vh, conjugate=True) * scale[..., None]
    inverse = operands.cast(inverse, dtype)
    return (inverse, kept.sum(-1) - da.isnan(s).any(-1)) if return_rank else inverse


def matrix_rank(
    A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None, errors: str = "raise"
) -> da.Array:
    """Count the singular values that are not negligible.

    Parameters
    ----------
    A : array of shape (..., m, n)
    tol : float, or an array with a value for each matrix
        Singular values up to this count as zero.
    hermitian : bool
        ``A`` is Hermitian, and only its lower triangle is read.
    rtol : float, or an array with a value for each matrix
        The same bound as a share of the largest singular value. The default is max(m, n) · eps, but
        no more than the larger of √eps and min(m, n) · eps.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Returns
    -------
    rank : lazy array of shape (...)
        Under ``errors="nan"`` it is -1 for a matrix that has failed.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or its SVD does not converge.

    Examples
    --------
    >>> int(mg.matrix_rank([[1, 2], [2, 4]]))
    1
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


def residual_squares(a: Any, b: Any, x: da.Array, omit: bool = False) -> da.Array:
    """Each column's ‖b − a x‖², for the shapes for which ``lstsq`` leaves it out."""
    b = operands.lazy("b", b)
    b, x = (b[:, None], x[..., None]) if b.ndim == 1 else (b, x)
    squares = abs(b - operands.lazy("a", a) @ x) ** 2
    return (da.where(da.isnan(b), 0, squares) if omit else squares).sum(-2)


def _suits_columnwise(a: da.Array, b: da.Array, omit: bool) -> bool:
    """Is it quickest to reduce each column's problem by itself, and to keep no factor?"""
    (m, n), k = a.shape[-2:], b.shape[-1]
    if not (0 < n <= min(m, _NARROW) and k):
        return False
    pairs = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    own = 2 < a.ndim >= b.ndim and all(ours != 1 or theirs == 1 for ours, theirs in pairs)
    return omit or (own and k <= _FEW_RHS and is_whole(a.chunks, settings.tile_size()))


def _fit_table(
    a: da.Array, b: da.Array, nan_policy: str, cutoff: Cutoff, errors: str
) -> LstsqResult:
    if nan_policy == "propagate":
        return LstsqResult(*fit_table(a, b, cutoff, errors))
    columns = b[:, None] if b.ndim == 1 else b
    problems = TableColumnwise(a, columns, None, cutoff)
    x, residuals, rank, s = _read_columnwise(problems, a, columns, True, errors)
    return LstsqResult(
        *((x[:, 0], residuals, rank[0], s[0]) if b.ndim == 1 else (x, residuals, rank, s))
    )


def _read_columnwise(
    problems: Columnwise, a: da.Array, b: da.Array, omit: bool, errors: str
) -> LstsqResult:
    m, n = a.shape[-2:]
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
    residuals = _no_residuals(x) if m <= n else solved.read("residuals", None, columns, real)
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

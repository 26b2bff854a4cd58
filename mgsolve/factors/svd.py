"""The singular value decomposition, and the least squares that rest on it."""

from functools import partial
from operator import attrgetter
from typing import Any, Self

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands
from mgsolve.algorithms import restored, safe_range
from mgsolve.algorithms.spectral import explicit_svd, qdwh_svd, svd
from mgsolve.backends.protocol import Array
from mgsolve.cutoffs import count_above, count_in_chunk, default_cutoff, relative_cutoff
from mgsolve.factors.base import Factor
from mgsolve.flow.record import Value, kernel
from mgsolve.flow.retile import sizes
from mgsolve.plan.planner import plan
from mgsolve.stores.base import Part, Sweep


class SVD(Factor):
    """The factors of a = U diag(S) Vh, which are made once and used many times.

    They are lazy. Call ``persist`` to keep them on the workers, or each result factors again.

    Parameters
    ----------
    a : array of shape (..., m, n)
    full_matrices : bool
        Make U and Vh square. Otherwise they have k = min(m, n) columns and rows.
    hermitian : bool
        ``a`` is Hermitian, and only its lower triangle is read.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Attributes
    ----------
    U, S, Vh : lazy arrays of shapes (..., m, k), (..., k) and (..., k, n)
    info : lazy array of shape (...)
        Each matrix's code is 0 for success.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or the iteration does not converge.

    Examples
    --------
    >>> factor = mg.SVD([[1, 1], [1, 1]]).persist()
    >>> int(factor.rank()), factor.solve([2, 2]).compute().round(12)
    (1, array([1., 1.]))
    """

    _vectors = True
    _reduced = False
    _loaded = False
    _least_dtype: type = np.float32
    """What the factor is at least as precise as."""

    def __init__(
        self, a: Any, full_matrices: bool = False, *, hermitian: bool = False, errors: str = "raise"
    ) -> None:
        hermitian = checks.flag("hermitian", hermitian)
        a = operands.matrices(a, square=hermitian)
        self._full = checks.flag("full_matrices", full_matrices)
        self._wide = a.shape[-2] < a.shape[-1]  # It is then factored as its conjugate transpose.
        a = operands.transposed(a, conjugate=True) if self._wide else a
        method = methods.svd(a.shape[-2] > a.shape[-1], hermitian, self._vectors, self._reduced)
        dtype = np.result_type(checks.working_dtype(a=a), self._least_dtype)
        self._start(method, [a], errors, dtype)

    @property
    def U(self) -> da.Array:
        """The left singular vectors, as columns."""
        return operands.transposed(self._short(), conjugate=True) if self._wide else self._long()

    @property
    def S(self) -> da.Array:
        """The singular values, in descending order."""
        return self._read("singular_values", svd.values, ((self._layout.n,),), self._real_dtype)

    @property
    def Vh(self) -> da.Array:
        """The right singular vectors, conjugated, as rows."""
        return operands.transposed(self._long(), conjugate=True) if self._wide else self._short()

    def solve(self, b: Any, rcond: float | None = None) -> da.Array:
        """The x of least norm among those that minimize ‖b − a x‖.

        Singular values up to ``rcond`` times the largest count as zero. The default is
        max(m, n) · eps, but no more than the larger of √eps and min(m, n) · eps.
        """
        return self._least_squares(b, rcond, residuals=False)

    def rank(self, rcond: float | None = None) -> da.Array:
        """How many singular values ``solve`` keeps. It is -1 for a failed matrix under "nan"."""
        return count_above(self._scaled_values, self._rcond(rcond), relative=True)

    def __dask_tokenize__(self) -> Any:
        return super().__dask_tokenize__(), self._full, self._wide

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape (..., m, n) of the matrix or stack that was factored."""
        *batch, m, n = self._layout.shape
        return (*batch, n, m) if self._wide else (*batch, m, n)

    def _arrays(self) -> dict[str, da.Array]:
        scale = self._note("scale", restored.scale)
        return {"U": self.U, "S": self._scaled_values, "Vh": self.Vh, "scale": scale}

    def _description(self) -> dict[str, Any]:
        return {"full_matrices": self._full}

    @classmethod
    def _restored(cls, arrays: dict[str, da.Array], description: dict[str, Any]) -> Self:
        u, vh = arrays["U"], arrays["Vh"]
        if wide := u.shape[-2] < vh.shape[-1]:
            u, vh = (operands.transposed(x, conjugate=True) for x in (vh, u))
        method = methods.explicit(explicit_svd.record, methods.SVD_CAUSE)
        layout = plan(method.variants, (*u.chunks[:-1], vh.chunks[-1]), u.dtype)
        parts = [Part(u, (layout.rows, layout.cut(u.shape[-1]))), Part(arrays["S"])]
        parts += (
            Part(vh, (layout.columns, (0, layout.n))),
            Part(arrays["info"]),
            Part(arrays["scale"]),
        )
        attributes = {"_wide": wide, "_full": description["full_matrices"], "_loaded": True}
        return cls._of_arrays(method, layout, parts, description["errors"], **attributes)

    @property
    def _scaled_values(self) -> da.Array:
        """S times a number that keeps it in range, which serves as well for finding a rank."""
        return self._read("scaled_values", attrgetter("S"), ((self._layout.n,),), self._real_dtype)

    @property
    def _scale(self) -> da.Array:
        return self._read("scale", restored.scale, (), float)

    @property
    def _readers(self) -> Any:
        return explicit_svd if self._loaded else qdwh_svd if self._layout.division else svd

    def _count_above(self, bound: float, relative: bool) -> da.Array:
        return self._read("rank", partial(_rank, bound=bound, relative=relative), (), np.intp)

    def _long(self) -> da.Array:
        columns = self._layout.cut(self._layout.m if self._full else self._layout.n)
        return self._read_columns("u", partial(self._readers.left, columns=columns), columns)

    def _short(self) -> da.Array:
        layout = self._layout
        core = (
            sizes(layout.columns) if layout.division or self._loaded else (layout.n,),
            (layout.n,),
        )
        return self._read("vh", attrgetter("Vh"), core, layout.dtype)

    def _rcond(self, rcond: Any) -> float:
        dtype = self._layout.dtype
        return relative_cutoff(rcond, default_cutoff(self.shape, dtype), dtype)

    def _least_squares(self, b: Any, rcond: Any, residuals: bool) -> da.Array:
        """The solution. With ``residuals``, for a tall matrix, one more row holds those."""
        rows, n, cutoff = self._layout.rows, self._layout.n, self._rcond(rcond)
        edges: tuple[tuple[int, ...], tuple[int, ...]]
        if self._wide:
            solver, edges = partial(self._readers.solve_adjoint, rcond=cutoff), ((0, n), rows)
        else:
            solver = partial(self._readers.solve, rcond=cutoff, residuals=residuals)
            edges = rows, (0, n, n + 1) if residuals else (0, n)
        solver = partial(svd.unscaled, solver=solver, residuals=residuals)
        solver = partial(safe_range.with_rhs_in_range, solver=solver, squares=residuals)
        return self._sweep(Sweep(solver, *edges), b)

    def _pinv(self, rcond: Any) -> da.Array:
        reader = partial(
            svd.pinv_adjoint, solve=partial(self._readers.solve_adjoint, rcond=self._rcond(rcond))
        )
        result = self._read_columns("pinv", reader, self._layout.columns)
        return result if self._wide else operands.transposed(result, conjugate=True)


class DoubleSVD(SVD):
    """An SVD in double precision whatever the input's, as NumPy takes it for lstsq and pinv."""

    _least_dtype = np.float64


class ReducedSVD(SVD):
    """An SVD that is faster where only the reduced U, S and Vh are wanted."""

    _reduced = True


class SingularValues(ReducedSVD):
    """An SVD that is faster where the vectors are not wanted."""

    _vectors = False


class DoubleValues(SingularValues):
    """The singular values in double precision, as NumPy's lstsq gives them."""

    _least_dtype = np.float64


@kernel(small=True)
def _count(s: Array, bound: float, relative: bool) -> Array:
    return count_in_chunk(s, bound, relative)


def _rank(F: svd.SVDFactors, bound: float, relative: bool) -> Value:
    return _count(F.S if relative else svd.values(F), bound, relative)

"""The inverse of a matrix from its factors, without the arithmetic on known zeros.

The zeros are skipped in blocks between the given ``edges``. Those are the edges of the factor's
tiles, or narrower ones for a factor that is one tile.
"""

from dataclasses import replace
from functools import partial

from mgsolve.algorithms import lu, pblas, safe_range, triangular
from mgsolve.algorithms.cholesky import CholeskyFactors
from mgsolve.algorithms.factored import by_columns, identity_column
from mgsolve.algorithms.lu import LUFactors
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import Value, kernel
from mgsolve.flow.tiles import Edges, Structure, Tiles
from mgsolve.kernels import gathering
from mgsolve.kernels.blas import gemm, herk
from mgsolve.kernels.columns import substitute_transposed
from mgsolve.kernels.safe_range import rescale_rows
from mgsolve.kernels.tiles import constant


def of_cholesky(F: CholeskyFactors, edges: Edges) -> Tiles:
    """A⁻¹ = Y Yᴴ for the upper triangle Y = L⁻ᴴ, as in LAPACK's potri."""
    if edges != F.L.columns:
        X = of_cholesky(replace(F, L=pblas.regrid(F.L, edges, edges)), edges)
        return pblas.regrid(X, F.L.rows, F.L.columns)
    L = F.L
    Y = replace(L, structure=Structure.UPPER, placed=True, values={})
    for j in range(L.count):
        eye = identity_column(F, *L.columns[j : j + 2])[: j + 1]
        for i, tile in enumerate(triangular.solve(L, eye, "C")):
            Y[i, j] = tile
    X = replace(Y, structure=Structure.HERMITIAN, diagonal_filled=False, values={})
    for i, j in X.positions():
        X[i, j] = constant(F.info, 0, X.shape(i, j), X.dtype)
        # −Σ Yik Yjkᴴ. The triangle Yii would keep a longer product from being emulated.
        for run in [i], *gathering.runs(range(i + 1, L.count), gathering.depth(edges[1])):
            left, right = ([Y[row, k] for k in run] for row in (i, j))
            pairs = gathering.pairs(left, right)
            X[i, j] = herk(X[i, j], *left) if i == j else gemm(X[i, j], *pairs, transb="C")
        X[i, j] = rescale_rows(negate(X[i, j]), F.scales, X.rows[i], 1)
    return X


def transposed_of_lu(F: LUFactors, edges: Edges) -> Tiles:
    """A⁻ᵀ, from Aᵀ Xᵀ = I. That makes X A as near to I as LAPACK's getri does."""

    def column(left: int, right: int) -> list[Value]:
        solver = partial(_solve_transposed, first=left)
        return safe_range.solve_in_range(
            F, identity_column(F, left, right), solver, transposed=True
        )

    X = by_columns(F.LU.rows, edges, F.LU.dtype, column)
    return X if edges == F.LU.columns else pblas.regrid(X, F.LU.rows, F.LU.columns)


@kernel()
def negate(x: Array) -> Array:
    """−x. CuPy's own arithmetic would flush subnormals in single precision to zero."""
    backend = backend_of(x)
    return backend.lascl(x, backend.xp.full((1, 1), -1.0))


def _solve_transposed(F: LUFactors, B: list[Value], first: int) -> list[Value]:
    """A⁻ᵀ B, for a B that is zero above row ``first``."""
    (x,), panels = B, triangular.block_columns(F.LU)
    for (panel, start), stop in zip(panels, F.LU.columns[1:], strict=True):
        if stop > first:
            x = substitute_transposed(x, panel, start, "T", first)
    return [lu.solve_lower(panels, F.permutations, x, "T")]

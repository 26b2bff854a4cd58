"""What a back end provides. ``tests/test_backends.py`` holds both to it."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeVar

from mgsolve.backends.emulation.engine import Engine
from mgsolve.backends.shared import UNSHARED, Sharing

Array = Any
"""A NumPy or CuPy array. Matrices come as stacks, of shape ``(..., m, n)``."""

Part = Literal["full", "lower", "strict", "hermitian", "unit"]
"""What is read of a matrix: all of it, or its lower triangle with the diagonal, without the
diagonal, with the diagonal's real part, or with ones in the diagonal's place."""

Triangle = Literal["skip", "plain", "unit", "adjoint"]
"""How a solve takes one triangle of a matrix: not at all, as it is, with ones on the diagonal, or
as the adjoint of the other one."""

Fit = Literal["solution", "errors", "covariance"]
"""What is wanted of a regression: the solution and the residuals, those and their standard errors,
or the covariance alone."""

T = TypeVar("T")


def on_gpu(array: object) -> bool:
    """Is this a CuPy array? It can only be one if somebody has imported CuPy."""
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def product_shape(a: Array, b: Array, ops: str) -> tuple[int, ...]:
    """The shape of op(a) op(b)."""
    return *a.shape[:-2], a.shape[-2 if ops[0] == "N" else -1], b.shape[-1 if ops[1] == "N" else -2]


class Backend(Protocol):
    """LAPACK and BLAS on stacks of matrices.

    An operand that is overwritten comes from ``empty``, ``copy`` or ``permute``, or is a block of
    such an array. One that is only read may have any layout, and a narrower dtype. All operands of
    one call have the same batch shape, and any of their axes may be empty. Pivots and permutations
    are int32 and count from 0. A routine that takes ``info`` writes LAPACK's code wherever it finds
    a 0 there, so that the first failure stands.
    """

    xp: Any
    """NumPy or CuPy."""

    int8: Engine
    """The steps of an emulated product."""

    reflector_block: int
    """How many Householder reflectors are best applied at once."""

    diag_block: int
    """The side of the diagonal blocks by whose inverses a triangular solve is fastest, or 0."""

    qdwh_order: int
    """From this order on, an SVD by the polar factor is better than ``gesvd``. 0 means never."""

    def run(self, work: Callable[[], T], *, wait: bool) -> T:
        """Call ``work``. Every other method is called from within it.

        With ``wait`` the results are complete on return. Without, they are ordered on the caller's
        stream.
        """

    def free_caches(self) -> str:
        """Give back all memory that nobody needs, and say how much there is. Not within ``run``."""

    def fused(self, routine: str, *arrays: Array, **options: Any) -> Any:
        """A whole routine's results for a stack, or None if there is no such way for this one.

        Only ``kernels/fused.py`` asks for one. This may also be called outside ``run``.
        """

    def adopt(self, array: Array) -> Array:
        """``array`` itself if it lives here, or else a copy that does."""

    def cast(self, a: Array, dtype: Any, *, conjugate: bool = False) -> Array:
        """``a`` or its conjugate in ``dtype``, copied only if need be. Also outside ``run``.

        CuPy's own operations flush single-precision subnormals to zero. This and ``lascl`` do not.
        """

    def lascl(self, a: Array, factors: Array, out: Array = None) -> Array:
        """``a`` times the float64 ``factors``, which broadcast to it, in its own dtype."""

    def scale_into_range(self, a: Array, name: str = "a") -> Any:
        """Bring each matrix of ``a`` into the safe range, in place, and return a record of how.

        The host does not wait for this, and it allocates nothing. The record is for ``rescale``,
        and lasts until the next call with the same ``name``.
        """

    def rescale(self, a: Array, record: Any, power: float, *, upper: bool = False) -> None:
        """Multiply each matrix, or its ``upper`` triangle, by that power of its recorded scale."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """A stack of column-major matrices."""

    def copy(
        self,
        a: Array,
        dtype: Any = None,
        *,
        part: Part = "full",
        info: Array = None,
        out: Array = None,
    ) -> Array:
        """Copy ``part`` of ``a``, zero the rest, and put NOT_FINITE in ``info`` where it is so."""

    def column_sums(self, a: Array, part: Part = "full", *, transpose: bool = False) -> Array:
        """Sums of magnitudes down the columns of ``part``, or along its rows, in float64.

        A sum over NaN or inf is NaN, which tells it from one that only overflows.
        """

    def potrf(self, a: Array, info: Array) -> None:
        """Overwrite ``a``, which holds its lower triangle and zeros above it, with L."""

    def tplqt(self, lower: Array, v: Array, sign: int, info: Array) -> Array:
        """Overwrite L with the factor of L Lᴴ + sign · v vᴴ, where ``v`` has up to 16 columns.

        It destroys ``v``, and returns a reflector for each column of L, as a column. For the sign
        −1 they are hyperbolic. ``info`` gets the first step that fails, if that is below its code.
        """

    def tpmlqt(self, reflectors: Array, lower: Array, v: Array, sign: int) -> None:
        """Apply those reflectors to further rows of L and of v, in place."""

    def getrf(self, a: Array, info: Array) -> Array:
        """Overwrite the m×n ``a`` with L and U, and return its min(m, n) pivots.

        A singular matrix is factored to the end. One marked NOT_FINITE gets no swaps.
        """

    def getrfnp(self, a: Array) -> Array:
        """Overwrite one square of order up to 128 with the L and U of a − S, without pivoting.

        S is diagonal, with the 1 or −1 that makes each pivot larger. Its diagonal is returned.
        """

    def low_precision_getrf(self, a: Array, out: Array) -> Array:
        """Write the single-precision ``a``'s L and U to ``out``, and return its row order.

        Its products may be in float16, and a zero pivot gives inf or NaN. The result is None, with
        nothing done, if ``getrf`` is as quick.
        """

    def gesv(self, a: Array, b: Array, dtype: Any) -> tuple[Array, Array]:
        """Screen and scale ``a``, and return a⁻¹b and info, with NaN for a failure."""

    def geqrf(self, a: Array) -> Array:
        """Overwrite the m×n ``a`` with R and the reflectors, and return their min(m, n) factors."""

    def streaming_tsqr(self, ab: Array, n: int) -> Array:
        """One least-squares problem, with A in its first n columns, in fewer rows if that is quick.

        The result has the same solutions and residuals, and its A the same singular values.
        """

    def heevd(self, a: Array, info: Array, vectors: bool) -> Array:
        """The ascending eigenvalues from the lower triangle. ``a`` becomes the vectors, if wanted.

        Here and in the next two, ``a`` is a whole array of squares, finite and of norm near 1 or 0.
        """

    def geev(self, a: Array, info: Array, vectors: bool) -> tuple[Array, Array]:
        """The complex eigenvalues, and the right ``vectors`` or 0×0 matrices, destroying ``a``."""

    def gesvd(self, a: Array, info: Array, vectors: bool) -> tuple[Array, Array, Array]:
        """U, S and Vᴴ, destroying ``a``. Without ``vectors``, U and Vᴴ are 0×0."""

    def blank(self, a: Array, info: Array, *, singular: bool = True) -> None:
        """Fill with NaN the matrices with a nonzero code, or unless ``singular`` a negative one.

        ``a`` is a whole array that the back end made.
        """

    def permutation(self, pivots: Array, m: int) -> Array:
        """The order of ``m`` rows after the swaps in ``pivots``."""

    def permute(self, a: Array, order: Array, dtype: Any = None, *, inverse: bool = False) -> Array:
        """A copy of ``a`` whose row i is row ``order[i]``, or with ``inverse`` the other way."""

    def trsm(
        self,
        a: Array,
        b: Array,
        *,
        side: str = "left",
        lower: bool = True,
        trans: str = "N",
        unit: bool = False,
    ) -> None:
        """Overwrite ``b`` with op(a)⁻¹ b, or on the right side with b op(a)⁻¹."""

    def gemm(
        self,
        c: Array,
        a: Array,
        b: Array,
        out: Array,
        *,
        transa: str = "N",
        transb: str = "N",
        shared: Sharing = UNSHARED,
    ) -> None:
        """Write c − op(a) op(b) to ``out``, which may be ``c`` itself. It obeys the math mode."""

    def matmul(
        self,
        a: Array,
        b: Array,
        *,
        transa: str = "N",
        transb: str = "N",
        out: Array = None,
        shared: Sharing = UNSHARED,
    ) -> Array:
        """op(a) op(b), as an array that may be overwritten. It obeys the math mode."""

    def scale(self, a: Array, rows: Array, columns: Array, dtype: Any) -> Array:
        """diag(rows) a diag(columns), in ``dtype`` and in any layout.

        The factors fit a's dtype. The rows are scaled first, since the other order may overflow.
        """

    def scaled_sum(self, terms: Sequence[Array], weights: Array) -> Array:
        """Σ weight · term for up to five terms, plus the last of each matrix's weights times I.

        The weights are float64. One that is 0 wipes out NaN in its term.
        """

    def herk(self, c: Array, a: Array) -> None:
        """Subtract a aᴴ from the lower triangle of ``c``, and anything from the rest."""

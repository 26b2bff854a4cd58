"""The eigenvalues and eigenvectors of Hermitian matrices."""

from functools import partial
from numbers import Integral
from typing import Any

import dask.array as da

from mgsolve import checks, operands
from mgsolve.algorithms import eigh, eigh_divided
from mgsolve.algorithms.split import Division
from mgsolve.factors.base import Factor
from mgsolve.flow.retile import sizes
from mgsolve.plan import schemes
from mgsolve.plan.factors import plan


class Eigh(Factor):
    """a V = V diag(w), or with a positive definite ``b``, a V = b V diag(w) and Vᴴ b V = I.

    Only the triangle ``UPLO`` is read. ``subset_by_index=(lo, hi)`` keeps the eigenvalues from the
    lo-th smallest to the hi-th, both included. ``errors`` is "raise" or "nan".
    """

    _scheme = schemes.EIGH
    _cause = "has eigenvalues that did not converge (code {})"
    _vectors = True
    _count: int

    def __init__(
        self,
        a: Any,
        UPLO: str = "L",
        *,
        b: Any = None,
        subset_by_index: Any = None,
        errors: str = "raise",
    ) -> None:
        checks.option("UPLO", UPLO, ("L", "U", "l", "u"))
        given = [operands.matrices(a, square=True)]
        n = given[0].shape[-1]
        if b is not None:
            given = operands.alike(given[0], operands.matrices(b, square=True, name="b"))
            cause = (
                f"did not converge or, if its code {{}} exceeds n = {n}, has a b that is not "
                "positive definite from its leading minor of order code − n on"
            )
            vars(self).update(_scheme=schemes.GENERALIZED_EIGH, _cause=cause)
        if UPLO in "Uu":
            given = [operands.transposed(x, conjugate=True) for x in given]
        start, stop = _subset(subset_by_index, n)
        vars(self).update(_count=stop - start)
        checks.errors(errors)
        layout = plan(self._scheme, given[0].chunks, checks.working_dtype(a=given[0], b=given[-1]))
        options: dict[str, Any] = {"vectors": self._vectors, "subset": (start, stop)}
        if layout.division:
            options["how"] = Division(*layout.division, layout.crew)
        factorize = partial((eigh_divided if layout.division else eigh).factor, **options)
        self._build(given, factorize, errors, layout)

    @property
    def eigenvalues(self) -> da.Array:
        """In ascending order."""
        return self._read("eigenvalues", eigh.eigenvalues, ((self._count,),), self._real_dtype)

    @property
    def eigenvectors(self) -> da.Array:
        """As columns."""
        layout = self._layout
        reader = (eigh_divided if layout.division else eigh).eigenvectors
        core = sizes(layout.rows), sizes(layout.cut(self._count))
        return self._read("eigenvectors", reader, core, layout.dtype)


class Eigenvalues(Eigh):
    """Faster, where the vectors are not wanted."""

    _vectors = False


def _subset(bounds: Any, n: int) -> tuple[int, int]:
    if bounds is None:
        return 0, n
    pair = tuple(bounds) if hasattr(bounds, "__iter__") else ()
    whole = len(pair) == 2 and all(isinstance(x, Integral) for x in pair)
    if not (whole and 0 <= pair[0] <= pair[1] < n):
        raise ValueError(
            f"subset_by_index={bounds!r} is not an option; use two integers (lo, hi) with "
            f"0 ≤ lo ≤ hi < {n}."
        )
    return int(pair[0]), int(pair[1]) + 1

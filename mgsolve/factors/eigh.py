"""The eigenvalues and eigenvectors of Hermitian matrices."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from operator import attrgetter
from typing import Any, Self

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands
from mgsolve.algorithms.functions import spectral
from mgsolve.algorithms.spectral import eigh
from mgsolve.backends import move
from mgsolve.factors.base import Factor
from mgsolve.flow.retile import sizes
from mgsolve.plan.planner import plan
from mgsolve.stores.base import Part


class Eigh(Factor):
    """The eigenvalues w and eigenvectors V of Hermitian matrices, with a V = V diag(w).

    They are lazy. Call ``persist`` to keep them on the workers, or each result factors again.

    Parameters
    ----------
    a : array of shape (..., n, n)
    UPLO : {"L", "U"}
        The triangle that is read.
    b : array of shape (..., n, n), optional
        A positive definite matrix. Then a V = b V diag(w), and Vᴴ b V = I.
    subset_by_index : (int, int), optional
        Keep the eigenvalues from the first position to the second. Both are included, and the
        smallest eigenvalue has position 0.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Attributes
    ----------
    eigenvalues, eigenvectors : lazy arrays of shapes (..., n) and (..., n, n)
        The eigenvalues ascend, and the eigenvectors are columns.
    info : lazy array of shape (...)
        Each matrix's code is 0 for success.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, ``b`` is not positive definite, or the iteration does not
        converge.

    Examples
    --------
    >>> mg.Eigh([[5, 4], [4, 5]]).apply(np.sqrt).compute().round(12)
    array([[2., 1.],
           [1., 2.]])
    """

    _vectors = True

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
        if UPLO in "Uu":
            given = [operands.transposed(x, conjugate=True) for x in given]
        start, stop = _subset(subset_by_index, n)
        self._count, self._generalized = stop - start, b is not None
        method = methods.eigh(n, b is not None, self._vectors, (start, stop))
        self._start(method, given, errors, checks.working_dtype(a=given[0], b=given[-1]))

    @property
    def eigenvalues(self) -> da.Array:
        """The eigenvalues, in ascending order."""
        return self._read("eigenvalues", attrgetter("w"), ((self._count,),), self._real_dtype)

    @property
    def eigenvectors(self) -> da.Array:
        """The eigenvectors, as columns."""
        layout = self._layout
        core = sizes(layout.rows), sizes(layout.cut(self._count))
        return self._read("eigenvectors", attrgetter("V"), core, layout.dtype)

    def apply(self, f: Callable[[Any], Any]) -> da.Array:
        """V f(w) Vᴴ, for a function such as ``np.sqrt`` that acts on each eigenvalue alone.

        ``f`` gets the eigenvalues in the input's type of array. The result is complex if its values
        are. Where it gives NaN, that matrix's result is NaN.
        """
        if not callable(f):
            raise TypeError(f"f is {f!r}, which is no function; pass one such as np.sqrt.")
        layout = self._layout
        with np.errstate(all="ignore"):
            sample = f(move(np.ones((1,) * (len(layout.batch) + 1), self._real_dtype), self._gpu))
        dtype = np.dtype(layout.dtype.char.upper()) if np.iscomplexobj(sample) else layout.dtype
        reader = partial(spectral.apply, f=f, dtype=dtype, gpu=self._gpu)
        return self._read("apply", reader, (sizes(layout.rows),) * 2, dtype)

    def _arrays(self) -> dict[str, da.Array]:
        return {"eigenvalues": self.eigenvalues, "eigenvectors": self.eigenvectors}

    def _description(self) -> dict[str, Any]:
        return {"generalized": self._generalized}

    @classmethod
    def _restored(cls, arrays: dict[str, da.Array], description: dict[str, Any]) -> Self:
        v, generalized = arrays["eigenvectors"], description["generalized"]
        n, count = v.shape[-2:]
        method = methods.explicit(eigh.record, methods.eigh(n, generalized, True, (0, n)).cause)
        across = v.chunks[-1] if count == n else v.chunks[-2]
        layout = plan(method.variants, (*v.chunks[:-1], across), v.dtype)
        parts = [
            Part(v, (layout.rows, layout.cut(count))),
            Part(arrays["eigenvalues"]),
            Part(arrays["info"]),
        ]
        return cls._of_arrays(
            method, layout, parts, description["errors"], _count=count, _generalized=generalized
        )


class Eigenvalues(Eigh):
    """An Eigh that is faster where the vectors are not wanted."""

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

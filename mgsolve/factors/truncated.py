"""The largest singular triplets."""

import secrets
from functools import partial
from numbers import Integral, Real
from typing import Any

import dask.array as da

from mgsolve import checks, operands
from mgsolve.algorithms import truncated
from mgsolve.factors.base import Factor
from mgsolve.flow.retile import sizes
from mgsolve.plan import limits, schemes
from mgsolve.plan.factors import plan


class Truncated(Factor):
    """A wide matrix is factored as its conjugate transpose."""

    _cause = "has {} singular triplets that miss the tolerance; raise tol, or take the whole SVD"
    _wide: bool
    _count: int

    def __init__(self, a: Any, k: Any, tol: Any, seed: Any, errors: str) -> None:
        checks.errors(errors)
        a = operands.matrices(a, square=False)
        dtype, most = checks.working_dtype(a=a), min(a.shape[-2:])
        if not (_is_whole(k) and 1 <= k <= most):
            raise ValueError(
                f"k={k!r} is not an option; use an integer from 1 to {most}, a's shorter side."
            )
        if tol is None:
            bounds = truncated.Tolerance.default(max(a.shape[-2:]), dtype)
        elif isinstance(tol, Real) and float(tol) > 0:
            bounds = truncated.Tolerance(float(tol), float(tol))
        else:
            raise ValueError(f"tol={tol!r} is not an option; use a positive number, or None.")
        seed = secrets.randbits(64) if seed is None else seed
        if not (_is_whole(seed) and seed >= 0):
            raise ValueError(f"seed={seed!r} is not an option; use an integer from 0 up, or None.")
        vars(self).update(_wide=a.shape[-2] < a.shape[-1], _count=int(k))
        a = operands.transposed(a, conjugate=True) if self._wide else a
        layout = plan(schemes.TRUNCATED, a.chunks, dtype)
        # A block of rows holds its part of the basis many times over, as does the short side.
        basis = 16 * max(layout.height, most) * truncated.width(k, most) * dtype.itemsize
        limits.admit(layout, 0, basis, "Ask for fewer triplets, or for the whole SVD")
        factorize = partial(truncated.factor, k=int(k), tol=bounds, seed=int(seed))
        self._build([a], partial(factorize, crew=layout.crew), errors, layout)

    def arrays(self) -> tuple[da.Array, ...]:
        """U, S, Vh and the residuals."""
        layout, k = self._layout, (self._count,)
        long = self._read("u", truncated.left, (sizes(layout.rows), k), layout.dtype)
        short = self._read("vh", partial(truncated.item, index=1), (k, (layout.n,)), layout.dtype)
        s, residuals = (
            self._read("values", partial(truncated.item, index=i), (k,), self._real_dtype)
            for i in (0, 2)
        )
        if self._wide:
            long, short = (operands.transposed(x, conjugate=True) for x in (short, long))
        return long, s, short, residuals


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)

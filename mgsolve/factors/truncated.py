"""The largest singular triplets."""

import secrets
from numbers import Integral, Real
from operator import attrgetter
from typing import Any

import dask.array as da

from mgsolve import checks, methods, operands
from mgsolve.algorithms.spectral import truncated
from mgsolve.factors.base import Factor
from mgsolve.flow.retile import sizes
from mgsolve.plan import limits
from mgsolve.plan.planner import plan


class Truncated(Factor):
    """A wide matrix is factored as its conjugate transpose."""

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
        self._wide, self._count = a.shape[-2] < a.shape[-1], int(k)
        a = operands.transposed(a, conjugate=True) if self._wide else a
        method = methods.truncated_svd(int(k), bounds, int(seed))
        layout = plan(method.variants, a.chunks, dtype)
        # A block of rows holds its part of the basis many times over, as does the short side.
        basis = 16 * max(layout.height, most) * truncated.width(k, most) * dtype.itemsize
        limits.admit(layout, 0, basis, "Ask for fewer triplets, or for the whole SVD")
        self._build(method, [a], errors, layout)

    def arrays(self) -> tuple[da.Array, ...]:
        """U, S, Vh and the residuals."""
        layout, k = self._layout, (self._count,)
        long = self._read("u", attrgetter("U"), (sizes(layout.rows), k), layout.dtype)
        short = self._read("vh", attrgetter("Vh"), (k, (layout.n,)), layout.dtype)
        s, residuals = (
            self._read("values", attrgetter(name), (k,), self._real_dtype)
            for name in ("S", "residuals")
        )
        if self._wide:
            long, short = (operands.transposed(x, conjugate=True) for x in (short, long))
        return long, s, short, residuals


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)

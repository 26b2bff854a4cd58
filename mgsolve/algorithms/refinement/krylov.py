"""The vector work of a refinement: conjugate gradients, or GMRES in the form called GCR.

Both make each new direction z orthogonal to the earlier ones, the first in the product zᴴ A z′ and
the second in (A z)ᴴ A z′. Every right-hand side has directions of its own, and lies here as a row.
All of it is for the equilibrated matrix R A C, whose ``scales`` are R, C and its 1-norm.
"""

from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two
from mgsolve.flow.record import kernel

Scales = tuple[Array, Array, Array]


class _State(NamedTuple):
    """It travels as a plain tuple."""

    b: Array
    unit: Array
    """The factor by which each b was brought to a length near 1."""
    x: Array
    r: Array
    z: Array = None
    w: Array = None
    """A z, for each direction so far."""


@kernel(outputs=2)
def begin(b: Array, scales: Scales) -> tuple[Any, ...]:
    """The state, and the first residual to precondition. A b with NaN or inf counts as zero."""
    xp, rows = backend_of(b).xp, b.swapaxes(-1, -2)
    rows = xp.where(xp.isfinite(rows).all(-1, keepdims=True), rows, 0)
    first = _to_unit(rows)
    rows = rows * first * scales[0][..., None, :]
    second = _to_unit(rows)
    rows = xp.ascontiguousarray(rows * second)
    return tuple(_State(rows, first * second, xp.zeros_like(rows), rows)), _narrowed(rows)


@kernel()
def direction(z: Array, scales: Scales) -> Array:
    """C z in double precision, which is what the matrix multiplies."""
    return z * scales[1][..., None]


@kernel(outputs=3, stationary=True)
def advance(
    values: tuple[Array, ...], scales: Scales, z: Array, *images: Array, definite: bool
) -> tuple[Any, ...]:
    """Step along ``z``, given the parts of A C z. Return the state, residual and backward errors.

    An error is NaN where the matrix has shown itself not to be ``definite``.
    """
    s, xp = _State(*values), backend_of(z).xp
    z, w = z.swapaxes(-1, -2).astype(s.x.dtype)[..., None, :], _image(scales, images)[..., None, :]
    for _ in range(0 if s.z is None else 2):
        overlap = _dot(s.z if definite else s.w, w)
        z, w = (y - (overlap * old).sum(-2, keepdims=True) for y, old in ((z, s.z), (w, s.w)))
    square = _dot(z if definite else w, w).real
    shrink = xp.where(square == 0, 0, square**-0.5)
    z, w = z * shrink, w * shrink
    if s.z is not None:
        z, w = xp.concatenate([s.z, z], -2), xp.concatenate([s.w, w], -2)
    # Along the old directions too, or the rounding errors that lie there would stay for good.
    lengths = _dot(z if definite else w, s.r[..., None, :])
    x, r = s.x + (lengths * z).sum(-2), s.r - (lengths * w).sum(-2)
    return tuple(s._replace(x=x, r=r, z=z, w=w)), _narrowed(r), _errors(r, x, scales[2])


@kernel()
def iterate(values: tuple[Array, ...], scales: Scales) -> Array:
    """C x, which is the solution up to each column's unit."""
    return direction(_State(*values).x.swapaxes(-1, -2), scales)


@kernel(outputs=3)
def restart(values: tuple[Array, ...], scales: Scales, *images: Array) -> tuple[Any, ...]:
    """The same from the true residual, given the parts of A C x."""
    s = _State(*values)
    r = s.b - _image(scales, images)
    return tuple(_State(s.b, s.unit, s.x, r)), _narrowed(r), _errors(r, s.x, scales[2])


@kernel(outputs=3)
def conclude(values: tuple[Array, ...], scales: Scales, b: Array) -> tuple[Array, ...]:
    """x, its residual, and how much x may magnify rounding errors, which is NaN if x overflows.

    That is a lower bound on the condition number, times what C makes of an error in a small entry.
    """
    s, xp = _State(*values), backend_of(b).xp
    unit = s.unit.swapaxes(-1, -2)
    x, r = iterate(values, scales) / unit, s.r.swapaxes(-1, -2) / scales[0][..., None] / unit
    bound = scales[2][..., None] * abs(s.x).sum(-1) / xp.maximum(abs(s.b).sum(-1), 0.5)
    shares = scales[1] / scales[1].max(-1, keepdims=True)
    weighted = (abs(s.x) * shares[..., None, :]).sum(-1)
    bound = xp.where(bound == 0, 0, bound * abs(s.x).sum(-1) / weighted)
    bound = xp.where(xp.isfinite(x).all(-2), bound, np.nan)
    return xp.where(xp.isfinite(b).all(-2, keepdims=True), x, np.nan), r, bound


@kernel(small=True)
def width(b: Array) -> Array:
    return np.asarray(b.shape[-1])


@kernel()
def residual(b: Array, *images: Array) -> Array:
    return b - reduce(add, images)


@kernel(small=True)
def account(x: Array, r: Array, norm: Array, steps: int, fell_back: bool) -> Array:
    """Three rows: the steps, ‖r‖₁ / (‖A‖₁ ‖x‖₁), and 1 if it fell back."""
    backend, rows = backend_of(x), backend_of(x).xp.empty((*x.shape[:-2], 3, x.shape[-1]), x.dtype)
    sizes = backend.column_sums(r)
    errors = sizes / norm[..., None] / backend.column_sums(x)
    rows[..., 0, :], rows[..., 2, :] = steps, fell_back
    rows[..., 1, :] = backend.xp.where(sizes == 0, 0, errors)
    return rows


def _image(scales: Scales, images: tuple[Array, ...]) -> Array:
    return reduce(add, images).swapaxes(-1, -2) * scales[0][..., None, :]


def _dot(u: Array, v: Array) -> Array:
    return (u.conj() * v).sum(-1, keepdims=True)


def _errors(r: Array, x: Array, norm: Array) -> Array:
    sizes = abs(r).sum(-1)
    return backend_of(r).xp.where(sizes == 0, 0, sizes / (norm[..., None] * abs(x).sum(-1)))


def _to_unit(rows: Array) -> Array:
    return power_of_two(backend_of(rows).xp, abs(rows).max(-1, keepdims=True), np.float64)


def _narrowed(r: Array) -> Array:
    """Columns in single precision. Their lengths do not matter, as a step finds its own."""
    single = np.complex64 if r.dtype.kind == "c" else np.float32
    largest = abs(r).max(-1, keepdims=True) + np.finfo(float).tiny
    return (r / largest).astype(single, order="C").swapaxes(-1, -2)

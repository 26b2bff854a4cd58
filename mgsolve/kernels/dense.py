"""Sums, products and norms of tiles, for the iterations on whole matrices."""

from functools import reduce
from typing import Any

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.emulation import product as emulated
from mgsolve.backends.math_mode import MathMode, current_mode
from mgsolve.backends.protocol import Array, product_shape
from mgsolve.backends.scaling import power_of_two
from mgsolve.backends.shared import Shared, part
from mgsolve.flow.record import kernel
from mgsolve.kernels import flops
from mgsolve.kernels.status import no_failures
from mgsolve.kernels.tiles import adjoint_view, noise


@kernel(flops=flops.product)
def product(ops: tuple[str, ...], *pairs: Array, shared: Shared | None = None) -> Array:
    """op(a) op(b), summed over the pairs a, b. Each has two letters in ``ops``.

    The a's together may be ``shared``. The batch axes broadcast.
    """
    backend, batch = backend_of(pairs[0]), np.broadcast_shapes(*(x.shape[:-2] for x in pairs[:2]))
    pairs = tuple(backend.xp.broadcast_to(x, batch + x.shape[-2:]) if batch else x for x in pairs)
    each = list(zip(pairs[::2], pairs[1::2], strict=True))
    if len(each) > 1 and MathMode.INT8 in current_mode():
        out = backend.empty(
            product_shape(*each[0], ops[0]), np.result_type(*(x.dtype for x in pairs))
        )
        if emulated.multiply(backend.int8, None, each, ops, out, (shared, None)):
            return out
        del out
    terms = (
        backend.matmul(a, b, transa=op[0], transb=op[1], shared=(part(shared, i), None))
        for i, ((a, b), op) in enumerate(zip(each, ops, strict=True))
    )
    return reduce(_accumulate, terms)


@kernel()
def add(first: Array, *others: Array) -> Array:
    """Add tiles up, from the left."""
    return reduce(_accumulate, others, backend_of(first).copy(first))


@kernel()
def axpby(x: Array, y: Array = None, *, times: Any = 1, plus: float = 0, shift: float = 0) -> Array:
    """times · x + plus · y + shift · I"""
    backend = backend_of(x)
    out = backend.copy(x)
    columns = out.swapaxes(-1, -2)
    if not np.isscalar(times) or times != 1:
        columns *= times
    if y is not None:
        columns += plus * y.swapaxes(-1, -2)
    if shift:
        each = backend.xp.arange(x.shape[-1])
        out[..., each, each] += shift
    return out


@kernel()
def scaled_sum(*tiles: Array, weights: tuple[Any, ...], shift: Any) -> Array:
    """Σ weight · tile + shift · I, for up to five tiles. A weight of 0 wipes out NaN.

    The weights and the shift are real numbers on the host, each for all matrices or for each.
    """
    backend, batch = backend_of(tiles[0]), tiles[0].shape[:-2]
    numbers = np.stack(np.broadcast_arrays(*weights, shift), -1).astype(float)
    numbers = backend.xp.broadcast_to(backend.adopt(numbers), (*batch, len(tiles) + 1))
    return backend.scaled_sum(tiles, numbers)


@kernel()
def adjoint_copy(x: Array) -> Array:
    """xᴴ"""
    return backend_of(x).copy(adjoint_view(x))


@kernel(small=True)
def unit(norm: Array, dtype: Any) -> Array:
    """The power of two that brings each ``norm`` near 1, and 0 for NaN."""
    xp = backend_of(norm).xp
    return xp.where(xp.isnan(norm), 0, power_of_two(xp, norm, dtype))


@kernel()
def rescale(x: Array, scale: Array) -> Array:
    """Each matrix times its ``scale``. A scale of 0 also wipes out NaN."""
    out = axpby(x, times=scale[..., None, None])
    backend_of(x).xp.copyto(out.swapaxes(-1, -2), 0, where=scale[..., None, None] == 0)
    return out


@kernel()
def unscale(x: Array, scale: Array) -> Array:
    """Divide each matrix by its ``scale``."""
    return x / scale[(..., *[None] * (x.ndim - scale.ndim))]


@kernel()
def shrink(x: Array, size: Array) -> Array:
    """Each matrix over its ``size``, unless that is 0."""
    factors = 1 / backend_of(x).xp.where(size == 0, 1, size)
    return axpby(x, times=factors.astype(np.finfo(x.dtype).dtype)[..., None, None])


@kernel()
def disturb(x: Array, level: float, seed: Any) -> Array:
    """Add Gaussian noise of this ``level``."""
    return axpby(x, noise(no_failures(x), x.shape[-2:], x.dtype, seed), plus=level)


@kernel(small=True)
def square_sum(x: Array, shift: float, weight: int) -> Array:
    """weight · ‖x + shift · I‖², in Frobenius's norm."""
    backend, columns = backend_of(x), (axpby(x, shift=shift) if shift else x).swapaxes(-1, -2)
    return weight * backend.column_sums((columns * columns.conj()).real.swapaxes(-1, -2)).sum(-1)


@kernel(small=True)
def squares(x: Array, start: int) -> Array:
    """Each column's sum of squares from row ``start`` down, as a row."""
    xp = backend_of(x).xp
    return xp.square(xp.abs(x[..., start:, :].swapaxes(-1, -2))).sum(-1)[..., None, :]


@kernel(small=True)
def trace(x: Array) -> Array:
    """The real part of each matrix's trace."""
    return x.diagonal(0, -2, -1).real.sum(-1, dtype=float)


@kernel(small=True)
def total(*terms: Array, power: float = 1) -> Array:
    """Add numbers up, and raise their sum to the ``power``."""
    return backend_of(terms[0]).xp.asarray(sum(terms[1:], terms[0]) ** power)


def _accumulate(out: Array, term: Array) -> Array:
    columns = out.swapaxes(-1, -2)  # Elementwise work runs along the last axis.
    columns += term.swapaxes(-1, -2)
    return out

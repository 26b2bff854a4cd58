"""The steps of QR.

A panel is LAPACK's: R down to the diagonal, which it meets in row ``start``, and the reflectors V
below. They are applied in blocks, as I − V T Vᴴ, by plain products. That needs neither ormqr nor
orgqr, whose counts are 32-bit and which take no stacks.
"""

from mgsolve.backends import backend_of
from mgsolve.backends.emulation import product as emulated
from mgsolve.backends.math_mode import MathMode, math_mode, normwise
from mgsolve.backends.protocol import Array
from mgsolve.backends.shared import Shared, part
from mgsolve.flow.record import kernel
from mgsolve.kernels import cholesky_qr, flops
from mgsolve.kernels.cuts import from_diagonal
from mgsolve.kernels.tiles import writable


@kernel(outputs=3, flops=flops.geqrf, trim=from_diagonal, in_place=True)
def geqrf(column: Array, start: int) -> tuple[Array, Array, Array]:
    """The panel, LAPACK's tau, and each block's T side by side."""
    backend = backend_of(column)
    panel = writable(column)
    below = panel[..., start:, :]
    # An emulated product needs all reflectors in one block, for the sake of its inner dimension.
    count = min(below.shape[-2:])
    whole = _emulates(panel, below.shape[-2], count, count)
    if whole and panel.ndim == 2 and (t := cholesky_qr.factor(below)) is not None:
        return panel, t.diagonal().copy(), t
    tau = backend.geqrf(below)
    return panel, tau, larft(panel, tau, start, count if whole else None)


@kernel(small=True)
def larft(panel: Array, tau: Array, start: int, size: int | None = None) -> Array:
    """The T of each block of ``size`` reflectors, side by side."""
    backend, count = backend_of(panel), tau.shape[-1]
    size = min(count, backend.reflector_block) if size is None else size
    blocks = backend.empty((*tau.shape[:-1], size, count), tau.dtype)
    for own in _blocks(blocks):
        v = _reflectors(panel, start, own)
        t = triangular_factor(backend.matmul(v, v, transa="C"), tau[..., own])
        backend.copy(t, out=blocks[..., : t.shape[-1], own])
    return blocks


@kernel(small=True)
def triangular_factor(gram: Array, tau: Array) -> Array:
    """T = (I + D striu(VᴴV))⁻¹ D for D = diag(tau), which also holds where tau is 0."""
    backend, factors = backend_of(gram), tau[..., None]
    t = backend.copy(factors * backend.xp.eye(tau.shape[-1], dtype=tau.dtype))
    backend.trsm(factors * gram, t, lower=False, unit=True)
    return t


@kernel(flops=flops.larfb, in_place=True)
def larfb(
    c: Array,
    panel: Array,
    blocks: Array,
    start: int,
    trans: str,
    *,
    left: int | None = None,
    shared: Shared | None = None,
) -> Array:
    """Qk c, or for ``trans="C"`` Qkᴴ c. The panel may lack its rows above ``start``.

    With ``left``, c began as the identity from that column on, and is becoming Q. A reflector then
    meets only zeros in the columns before its own.
    """
    backend, top = backend_of(c), panel.shape[-2] - c.shape[-2] + start
    x = writable(c)
    for own in _blocks(blocks)[:: 1 if trans == "C" else -1]:
        first = start + own.start
        skipped = 0 if left is None else max(first - left, 0)
        if skipped and skipped >= x.shape[-1]:
            continue
        below, t = x[..., first:, skipped:], blocks[..., : own.stop - own.start, own]
        if _emulates(below, below.shape[-2], below.shape[-1], t.shape[-1]):
            strict = panel[..., top + own.start :, own]
            _reflect_emulated(below, strict, t, trans, part(shared, own.start))
            continue
        v = _reflectors(panel, top, own)
        w = backend.matmul(t, backend.matmul(v, below, transa="C"), transa=trans)
        backend.gemm(below, v, w, below)
    return x


@kernel(small=True)
def upper(panel: Array, start: int, rows: int) -> Array:
    """The first ``rows`` of the panel's columns of R."""
    backend = backend_of(panel)
    r = backend.copy(panel[..., :rows, :])
    transposed = r[..., start:, :].swapaxes(-1, -2)
    backend.copy(transposed, part="lower", out=transposed)
    return r


def _emulates(like: Array, m: int, n: int, reflectors: int) -> bool:
    return emulated.pays(backend_of(like).int8, like, m, n, reflectors, shared=m)


def _reflect_emulated(c: Array, panel: Array, t: Array, trans: str, shared: Shared | None) -> None:
    """Overwrite c with (I − V op(T) Vᴴ) c.

    V's diagonal of ones is applied apart. It would set the scale of its rows and columns, and cost
    their other entries some digits.
    """
    backend, head = backend_of(c), c[..., : t.shape[-1], :].swapaxes(-1, -2)
    v = backend.copy(panel, part="strict")
    with normwise():
        w = backend.matmul(v, c, transa="C", shared=(part(shared, "columns"), None))
    backend.xp.add(w.swapaxes(-1, -2), head, out=w.swapaxes(-1, -2))
    w = _triangle_times(t, w, trans)
    with normwise():
        backend.gemm(c, v, w, c, shared=(part(shared, "rows"), None))
    head -= w.swapaxes(-1, -2)


def _triangle_times(t: Array, w: Array, trans: str) -> Array:
    """op(t) w for an upper triangle, without most of the arithmetic on its zeros."""
    backend, n = backend_of(w), t.shape[-1]
    out = backend.empty(w.shape, w.dtype)
    with math_mode(MathMode.NATIVE):
        for first in range(0, n, backend.reflector_block):
            own = slice(first, first + backend.reflector_block)
            inner = slice(first, None) if trans == "N" else slice(own.stop)
            strip = t[..., own, inner] if trans == "N" else t[..., inner, own]
            backend.matmul(strip, w[..., inner, :], transa=trans, out=out[..., own, :])
    return out


def _blocks(blocks: Array) -> list[slice]:
    size, count = blocks.shape[-2:]
    return [slice(first, min(first + size, count)) for first in range(0, count, max(size, 1))]


def _reflectors(panel: Array, start: int, own: slice) -> Array:
    return backend_of(panel).copy(panel[..., start + own.start :, own], part="unit")

"""The steps of QR.

A panel is LAPACK's: R down to the diagonal, which it meets in row ``start``, and the reflectors V
below. They are applied in blocks, as I − V T Vᴴ, by plain products. That needs neither ormqr nor
orgqr, whose counts are 32-bit and which take no stacks.
"""

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels import flops
from mgsolve.kernels.cuts import from_diagonal
from mgsolve.kernels.tiles import writable


@kernel(outputs=3, flops=flops.geqrf, trim=from_diagonal, in_place=True)
def geqrf(column: Array, start: int) -> tuple[Array, Array, Array]:
    """The panel, LAPACK's tau, and each block's T side by side."""
    backend = backend_of(column)
    panel = writable(column)
    tau = backend.geqrf(panel[..., start:, :])
    count = tau.shape[-1]
    blocks = backend.empty((*tau.shape[:-1], min(count, backend.reflector_block), count), tau.dtype)
    for own in _blocks(blocks):
        v, factors = _reflectors(panel, start, own), tau[..., own, None]
        t = blocks[..., : factors.shape[-2], own]
        # T = (I + D striu(VᴴV))⁻¹ D for D = diag(tau), which also holds where tau is 0.
        backend.copy(factors * backend.xp.eye(t.shape[-1], dtype=tau.dtype), out=t)
        backend.trsm(factors * backend.matmul(v, v, transa="C"), t, lower=False, unit=True)
    return panel, tau, blocks


@kernel(flops=flops.larfb, in_place=True)
def larfb(
    c: Array, panel: Array, blocks: Array, start: int, trans: str, *, left: int | None = None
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
        v, below = _reflectors(panel, top, own), x[..., first:, skipped:]
        t = blocks[..., : v.shape[-1], own]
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


def _blocks(blocks: Array) -> list[slice]:
    size, count = blocks.shape[-2:]
    return [slice(first, min(first + size, count)) for first in range(0, count, max(size, 1))]


def _reflectors(panel: Array, start: int, own: slice) -> Array:
    return backend_of(panel).copy(panel[..., start + own.start :, own], part="unit")

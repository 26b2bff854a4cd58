"""The steps of LU, on full-height block columns.

A factored column, or panel, is given with ``start``, the row at which it meets the diagonal. It
holds U down to its diagonal block and L from there on. Its L is in the row order of its own step:
later swaps are not applied to it, so a solve takes the swaps and the eliminations in turn.
"""

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.backends.shared import Shared
from mgsolve.flow.record import kernel
from mgsolve.kernels import flops, recursive
from mgsolve.kernels.cuts import from_diagonal
from mgsolve.kernels.diag_inverses import invert_diag_blocks, trsm_by_inverses
from mgsolve.kernels.status import no_failures, shifted
from mgsolve.kernels.tiles import writable


@kernel(outputs=5, flops=flops.getrf, trim=from_diagonal, in_place=True)
def getrf(column: Array, start: int, last: bool = True) -> tuple[Array, ...]:
    """The panel, its pivots, the row order they give, L's ``invert_diag_blocks``, and info.

    All count from the top row. The ``last`` panel updates nothing, and needs no inverses.
    """
    backend, info = backend_of(column), no_failures(column)
    panel = writable(column)
    pivots = recursive.getrf(panel[..., start:, :], info)
    order = backend.permutation(pivots, panel.shape[-2] - start)
    return panel, pivots + start, *for_updates(panel, order, start, last), shifted(info, start)


def for_updates(panel: Array, order: Array, start: int, last: bool) -> tuple[Array, Array]:
    """The order of all rows, given that from ``start`` down, and L's ``invert_diag_blocks``."""
    if start:
        xp = backend_of(panel).xp
        above = xp.broadcast_to(xp.arange(start, dtype=order.dtype), (*order.shape[:-1], start))
        order = xp.concatenate([above, order + start], axis=-1)
    return order, None if last else invert_diag_blocks(
        panel[..., _rows(panel, start)[1], :], "unit"
    )


@kernel(flops=flops.eliminate)
def eliminate(
    b: Array,
    panel: Array,
    order: Array,
    start: int,
    diag_inverses: Array = None,
    shared: Shared | None = None,
) -> Array:
    """Lk⁻¹ Pk b. The panel may lack its rows above ``start``, and may be ``shared``."""
    backend, x = backend_of(b), backend_of(b).permute(b, order)
    lower, y = panel[..., panel.shape[-2] - b.shape[-2] + start :, :], x[..., start:, :]
    _, own, below = _rows(lower, 0)
    top, multipliers = y[..., own, :], lower[..., below, own]
    if diag_inverses is None:
        recursive.trsm(lower[..., own, own], top, unit=True)
    else:
        trsm_by_inverses(lower[..., own, own], diag_inverses, top, top)
    if multipliers.size:
        backend.gemm(rest := y[..., below, :], multipliers, top, rest, shared=(shared, None))
    return x


@kernel(flops=flops.substitute, in_place=True)
def substitute(b: Array, panel: Array, start: int) -> Array:
    """Uk⁻¹ b"""
    above, own, _ = _rows(panel, start)
    x = writable(b)
    recursive.trsm(panel[..., own, :], x[..., own, :], lower=False)
    _subtract(x[..., above, :], panel[..., above, :], x[..., own, :])
    return x


@kernel(flops=flops.substitute, in_place=True)
def substitute_transposed(b: Array, panel: Array, start: int, trans: str, first: int = 0) -> Array:
    """op(Uk)⁻¹ b, for a b that is zero above row ``first``."""
    panel, start = panel[..., max(first - start, 0) :], max(first, start)
    above, own = slice(first, start), _rows(panel, start)[1]
    x = writable(b)
    _subtract(x[..., own, :], panel[..., above, :], x[..., above, :], trans)
    recursive.trsm(panel[..., own, :], x[..., own, :], lower=False, trans=trans)
    return x


@kernel(flops=flops.eliminate_transposed, in_place=True)
def eliminate_transposed(b: Array, panel: Array, order: Array, start: int, trans: str) -> Array:
    """Pkᵀ op(Lk)⁻¹ b"""
    backend, (_, own, below) = backend_of(b), _rows(panel, start)
    x = writable(b)
    _subtract(x[..., own, :], panel[..., below, :], x[..., below, :], trans)
    recursive.trsm(panel[..., own, :], x[..., own, :], unit=True, trans=trans)
    return backend.permute(x, order, inverse=True)


@kernel()
def permute_rows(panel: Array, order: Array) -> Array:
    """Copy the panel with its rows in this ``order``."""
    return backend_of(panel).permute(panel, order)


@kernel(small=True)
def compose(first: Array, then: Array) -> Array:
    """The row order after both."""
    return backend_of(first).xp.take_along_axis(first, then, axis=-1)


def _rows(panel: Array, start: int) -> tuple[slice, slice, slice]:
    """The rows above, of and below the diagonal block."""
    stop = min(start + panel.shape[-1], panel.shape[-2])
    return slice(0, start), slice(start, stop), slice(stop, None)


def _subtract(c: Array, a: Array, b: Array, trans: str = "N") -> None:
    if a.size:
        backend_of(c).gemm(c, a, b, c, transa=trans)

"""potrf, getrf and trsm on one large tile, halved for as long as that gives emulated products.

Each has the arguments of the back end's routine, and is just that routine for any other tile.
"""

from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.emulation import product as emulated
from mgsolve.backends.protocol import Array
from mgsolve.kernels.status import no_failures

# A library's one call is quicker than its halves, so the product between them must gain as much
# as one that is smaller by this factor on each side.
_MARGIN = 2


def potrf(a: Array, info: Array) -> None:
    backend, (first, second) = backend_of(a), _halves(a.shape[-1])
    if not _is_worth_halving(a, first.stop // _MARGIN, first.stop // _MARGIN):
        backend.potrf(a, info)
        return
    below, corner, later = a[..., second, first], a[..., second, second], no_failures(a)
    potrf(a[..., first, first], info)
    trsm(a[..., first, first], below, side="right", trans="C")
    herk(corner, [below])
    backend.copy(corner, part="hermitian", out=corner)
    potrf(corner, later)
    _add_codes(info, later, first.stop)


def getrf(a: Array, info: Array) -> Array:
    backend, (m, n), (first, second) = backend_of(a), a.shape[-2:], _halves(a.shape[-1])
    if m < n or not _is_worth_halving(a, first.stop // _MARGIN, first.stop // _MARGIN):
        return backend.getrf(a, info)

    def swap(x: Array, pivots: Array) -> None:
        backend.copy(backend.permute(x, backend.permutation(pivots, x.shape[-2])), out=x)

    right, corner, later = a[..., first, second], a[..., second, second], no_failures(a)
    swap(a[..., second], upper := getrf(a[..., first], info))
    trsm(a[..., first, first], right, unit=True)
    backend.gemm(corner, a[..., second, first], right, corner)
    swap(a[..., second, first], lower := getrf(corner, later))
    _add_codes(info, later, first.stop)
    return backend.xp.concatenate([upper, lower + first.stop], axis=-1)


def trsm(a: Array, b: Array, **options: Any) -> None:
    backend, (first, second) = backend_of(b), _halves(a.shape[-1])
    left, trans = options.get("side", "left") == "left", options.get("trans", "N")
    if not _is_worth_halving(b, first.stop, b.shape[-1 if left else -2]):
        backend.trsm(a, b, **options)
        return
    lower = options.get("lower", True)
    corner = a[..., second, first] if lower else a[..., first, second]
    if (lower == (trans == "N")) != left:
        first, second = second, first
    known, rest = (b[..., x, :] if left else b[..., x] for x in (first, second))
    trsm(a[..., first, first], known, **options)
    if left:
        backend.gemm(rest, corner, known, rest, transa=trans)
    else:
        backend.gemm(rest, known, corner, rest, transb=trans)
    trsm(a[..., second, second], rest, **options)


def herk(c: Array, tiles: list[Array], shared: Any = None) -> None:
    """Subtract a aᴴ for all these tiles from c's lower triangle, and anything from the rest."""
    backend, pairs = backend_of(c), [(a, a) for a in tiles]
    ops, both = ["NC"] * len(tiles), (shared, shared)
    if not emulated.multiply(backend.int8, c, pairs, ops, c, both, lower=True):
        for a in tiles:
            backend.herk(c, a)


def _halves(n: int) -> tuple[slice, slice]:
    unit = 1 << max(n.bit_length() - 6, 0)
    return slice(n // (2 * unit) * unit), slice(n // (2 * unit) * unit, None)


def _is_worth_halving(like: Array, half: int, columns: int) -> bool:
    return emulated.pays(backend_of(like).int8, like, half, columns, half)


def _add_codes(info: Array, later: Array, start: int) -> None:
    backend_of(info).xp.copyto(info, later + start, where=(info == 0) & (later > 0))

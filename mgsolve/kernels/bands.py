"""Products and solves with a band: a run of block columns that one task works through.

A band is a tuple of panels. Each is a matrix's tiles from the top, or for a Hermitian one from the
diagonal down. ``start`` is its first column.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel

Band = tuple[tuple[Array, ...], ...]


@kernel()
def band(*values: Array, lengths: tuple[int, ...]) -> Band:
    rest = iter(values)
    return tuple(tuple(itertools.islice(rest, length)) for length in lengths)


@kernel()
def tile_of(panels: Band, j: int, i: int) -> Array:
    return panels[j][i]


@kernel()
def multiply(panels: Band, x: Array, *, start: int, trans: str) -> Array:
    """The band's part of op(A) x."""
    backend, (x, y) = backend_of(x), _negated_and_zero(x)
    for (column,), own in zip(panels, _spans(panels, start), strict=True):
        into, of = (y, x[..., own, :]) if trans == "N" else (y[..., own, :], x)
        backend.gemm(into, column, of, into, transa=trans)
    return y


@kernel()
def multiply_hermitian(panels: Band, x: Array, *, start: int, trans: str) -> Array:
    """The same where the diagonal tiles are whole, and the others stand for their mirrors too."""
    backend, (x, y) = backend_of(x), _negated_and_zero(x)
    for tiles, own in zip(panels, _spans(panels, start), strict=True):
        mine = y[..., own, :]
        for tile, rows in _downwards(tiles, own.start):
            theirs = y[..., rows, :]
            backend.gemm(theirs, tile, x[..., own, :], theirs)
            if rows != own:
                backend.gemm(mine, tile, x[..., rows, :], mine, transa="C")
    return y


@kernel()
def sweep_lu(panels: Band, x: Array, *, start: int, trans: str, forward: bool) -> Array:
    """Through L or through U. A panel is its row order and itself.

    Inverted diagonal blocks would make a sweep quicker, but a refinement's steps less effective.
    """
    backend, lower = backend_of(x), forward == (trans == "N")
    x, steps = backend.copy(x), list(zip(panels, _spans(panels, start), strict=True))
    for (order, panel), own in steps if forward else reversed(steps):
        x = backend.permute(x, order) if lower and forward else x
        beside = slice(own.stop, None) if lower else slice(own.start)
        mine, theirs, block = x[..., own, :], x[..., beside, :], panel[..., beside, :]
        if trans != "N" and block.size:
            backend.gemm(mine, block, theirs, mine, transa=trans)
        backend.trsm(panel[..., own, :], mine, lower=lower, trans=trans, unit=lower)
        if trans == "N" and block.size:
            backend.gemm(theirs, block, mine, theirs)
        x = backend.permute(x, order, inverse=True) if lower and not forward else x
    return x


@kernel()
def sweep_cholesky(panels: Band, x: Array, *, start: int, forward: bool, rough: bool) -> Array:
    """Through L or through Lᴴ. A ``rough`` factor's diagonal tiles are inverted."""
    backend = backend_of(x)
    x, steps = backend.copy(x), list(zip(panels, _spans(panels, start), strict=True))
    for (head, *tiles), own in steps if forward else reversed(steps):
        mine, op = x[..., own, :], "N" if forward else "C"
        for tile, rows in () if forward else _downwards(tiles, own.stop):
            backend.gemm(mine, tile, x[..., rows, :], mine, transa="C")
        if rough:
            backend.copy(backend.matmul(head, mine, transa=op), out=mine)
        else:
            backend.trsm(head, mine, trans=op)
        for tile, rows in _downwards(tiles, own.stop) if forward else ():
            theirs = x[..., rows, :]
            backend.gemm(theirs, tile, mine, theirs)
    return x


def _spans(panels: Band, start: int) -> list[slice]:
    edges = itertools.accumulate((panel[-1].shape[-1] for panel in panels), initial=start)
    return [slice(*span) for span in itertools.pairwise(edges)]


def _downwards(tiles: Any, top: int) -> Iterator[tuple[Array, slice]]:
    for tile in tiles:
        yield tile, slice(top, top := top + tile.shape[-2])


def _negated_and_zero(x: Array) -> tuple[Array, Array]:
    """The back end's product subtracts."""
    backend = backend_of(x)
    y = backend.empty(x.shape, x.dtype)
    y.swapaxes(-1, -2).fill(0)
    return backend.copy(-x), y

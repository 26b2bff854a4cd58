"""Products and solves with a band: a run of block columns that one task works through.

A band is a tuple of panels. Each is a matrix's tiles from the top, or for a Hermitian one from the
diagonal down; in a factor, what the step kept besides comes first. ``edges`` are their columns'.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels import columns

Band = tuple[tuple[Array, ...], ...]
Edges = tuple[int, ...]


@kernel()
def band(*values: Array, lengths: tuple[int, ...]) -> Band:
    rest = iter(values)
    return tuple(tuple(itertools.islice(rest, length)) for length in lengths)


@kernel()
def tile_of(panels: Band, j: int, i: int) -> Array:
    return panels[j][i]


@kernel()
def multiply(panels: Band, x: Array, *, edges: Edges, trans: str) -> Array:
    """The band's part of op(A) x."""
    backend, (x, y) = backend_of(x), _negated_and_zero(x)
    for (column,), own in zip(panels, _spans(edges), strict=True):
        into, of = (y, x[..., own, :]) if trans == "N" else (y[..., own, :], x)
        backend.gemm(into, column, of, into, transa=trans)
    return y


@kernel()
def multiply_hermitian(panels: Band, x: Array, *, edges: Edges, trans: str) -> Array:
    """The same where the diagonal tiles are whole, and the others stand for their mirrors too."""
    backend, (x, y) = backend_of(x), _negated_and_zero(x)
    for tiles, own in zip(panels, _spans(edges), strict=True):
        mine = y[..., own, :]
        for tile, rows in _downwards(tiles, own.start):
            theirs = y[..., rows, :]
            backend.gemm(theirs, tile, x[..., own, :], theirs)
            if rows != own:
                backend.gemm(mine, tile, x[..., rows, :], mine, transa="C")
    return y


@kernel()
def sweep_lu(panels: Band, x: Array, *, edges: Edges, trans: str, forward: bool) -> Array:
    steps = list(zip(panels, edges, strict=False))
    for (order, panel), start in steps if forward else reversed(steps):
        if trans == "N":
            x = (
                columns.eliminate(x, panel, order, start)
                if forward
                else columns.substitute(x, panel, start)
            )
        elif forward:
            x = columns.substitute_transposed(x, panel, start, trans)
        else:
            x = columns.eliminate_transposed(x, panel, order, start, trans)
    return x


@kernel()
def sweep_cholesky(panels: Band, x: Array, *, edges: Edges, trans: str, forward: bool) -> Array:
    """A panel begins with its diagonal tile's inverse as one leaf, or with that tile itself."""
    backend = backend_of(x)
    x, steps = backend.copy(x), list(zip(panels, _spans(edges), strict=True))
    for (head, *tiles), own in steps if forward else reversed(steps):
        mine, op = x[..., own, :], "N" if forward else "C"
        for tile, rows in () if forward else _downwards(tiles, own.stop):
            backend.gemm(mine, tile, x[..., rows, :], mine, transa="C")
        if head.ndim > x.ndim:
            backend.copy(backend.matmul(head[0], mine, transa=op), out=mine)
        else:
            backend.trsm(head, mine, trans=op)
        for tile, rows in _downwards(tiles, own.stop) if forward else ():
            theirs = x[..., rows, :]
            backend.gemm(theirs, tile, mine, theirs)
    return x


def _spans(edges: Edges) -> list[slice]:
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

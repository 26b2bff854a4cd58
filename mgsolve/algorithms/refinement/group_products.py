"""Products with a column group: a run of block columns that one task works through.

A group is a tuple of panels. Each is a matrix's tiles from the top, or for a Hermitian one from the
diagonal down. ``start`` is its first column.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel

ColumnGroup = tuple[tuple[Array, ...], ...]


@kernel()
def column_group(*values: Array, lengths: tuple[int, ...]) -> ColumnGroup:
    rest = iter(values)
    return tuple(tuple(itertools.islice(rest, length)) for length in lengths)


@kernel()
def tile_of(panels: ColumnGroup, j: int, i: int) -> Array:
    return panels[j][i]


@kernel()
def multiply(panels: ColumnGroup, x: Array, *, start: int, trans: str) -> Array:
    """The group's part of op(A) x."""
    backend, (x, y) = backend_of(x), _negated_and_zero(x)
    for (column,), own in zip(panels, spans(panels, start), strict=True):
        into, of = (y, x[..., own, :]) if trans == "N" else (y[..., own, :], x)
        backend.gemm(into, column, of, into, transa=trans)
    return y


@kernel()
def multiply_hermitian(panels: ColumnGroup, x: Array, *, start: int, trans: str) -> Array:
    """The same where the diagonal tiles are whole, and the others stand for their mirrors too."""
    backend, (x, y) = backend_of(x), _negated_and_zero(x)
    for tiles, own in zip(panels, spans(panels, start), strict=True):
        mine = y[..., own, :]
        for tile, rows in downwards(tiles, own.start):
            theirs = y[..., rows, :]
            backend.gemm(theirs, tile, x[..., own, :], theirs)
            if rows != own:
                backend.gemm(mine, tile, x[..., rows, :], mine, transa="C")
    return y


def spans(panels: ColumnGroup, start: int) -> list[slice]:
    """The columns of each panel."""
    edges = itertools.accumulate((panel[-1].shape[-1] for panel in panels), initial=start)
    return [slice(*span) for span in itertools.pairwise(edges)]


def downwards(tiles: Any, top: int) -> Iterator[tuple[Array, slice]]:
    """Each of a panel's tiles with its rows, if the first begins in row ``top``."""
    for tile in tiles:
        yield tile, slice(top, top := top + tile.shape[-2])


def _negated_and_zero(x: Array) -> tuple[Array, Array]:
    """The back end's product subtracts."""
    backend = backend_of(x)
    y = backend.empty(x.shape, x.dtype)
    y.swapaxes(-1, -2).fill(0)
    return backend.copy(-x), y

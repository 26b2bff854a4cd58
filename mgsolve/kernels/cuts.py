"""Cut tiles up, and join them."""

from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel


@kernel()
def block(tile: Array, span: tuple[Any, ...]) -> Array:
    """Copy the part of the tile within ``span``."""
    top, bottom, left, right = span
    return backend_of(tile).copy(tile[..., top:bottom, left:right])


@kernel()
def triangular_part(tile: Array, lower: bool) -> Array:
    """The ``lower`` triangle of a square tile, or else the upper one, with zeros in the rest."""
    backend = backend_of(tile)
    if lower:
        return backend.copy(tile, part="lower")
    return backend.copy(backend.copy(tile.swapaxes(-1, -2), part="lower").swapaxes(-1, -2))


@kernel(small=True)
def diagonal(tile: Array, start: int) -> Array:
    """The diagonal that begins in row ``start``."""
    return tile[..., start:, :].diagonal(0, -2, -1).copy()


@kernel(small=True)
def concatenate(*vectors: Array) -> Array:
    """Join arrays along their last axis."""
    return backend_of(vectors[0]).xp.concatenate(vectors, axis=-1)


@kernel(small=True)
def rows(tile: Array, start: int, stop: int) -> Array:
    """Copy the tile's rows from ``start`` to ``stop``."""
    return backend_of(tile).copy(tile[..., start:stop, :])


@kernel()
def from_diagonal(results: tuple[Array, ...], start: int) -> tuple[Array, ...]:
    """A step's ``results``, with only the rows of its panel from ``start`` down."""
    panel, *others = results
    return rows(panel, start, panel.shape[-2]) if start else panel, *others


@kernel()
def stack(*tiles: Array) -> Array:
    """``tiles`` one above the other."""
    return backend_of(tiles[0]).xp.concatenate(tiles, axis=-2)


@kernel()
def splice(tile: Array, head: Array) -> Array:
    """``tile`` with ``head`` in place of its first rows."""
    backend = backend_of(tile)
    out = backend.copy(tile)
    backend.copy(head, out=out[..., : head.shape[-2], :])
    return out


@kernel()
def pad(head: Array, top: int, bottom: int) -> Array:
    """These rows of ``head`` with zeros below it."""
    backend, own = backend_of(head), head[..., top:bottom, :]
    out = backend.empty((*head.shape[:-2], bottom - top, head.shape[-1]), head.dtype)
    backend.copy(own, out=out[..., : own.shape[-2], :])
    out[..., own.shape[-2] :, :] = 0
    return out

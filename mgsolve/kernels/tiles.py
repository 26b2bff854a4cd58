"""Make tiles: from the user's chunks, and from nothing."""

from typing import Any

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array, Part
from mgsolve.flow.donation import is_donated
from mgsolve.flow.record import kernel
from mgsolve.kernels.status import no_failures

Span = tuple[int, int, int, int]


def checked(chunk: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """``chunk``, if it is what its Dask array declares. Nothing in Dask makes sure of that."""
    if chunk.shape[-len(shape) :] != shape or not np.can_cast(chunk.dtype, dtype, "same_kind"):
        raise ValueError(
            f"A chunk has shape {chunk.shape} and dtype {chunk.dtype}, but its Dask array promised "
            f"axes that end in {shape} and values that fit {np.dtype(dtype)}; correct the chunks= "
            "or dtype= with which that array was made."
        )
    return chunk


def adjoint_view(a: Array) -> Array:
    """aᴴ, which for a real ``a`` is a view."""
    return backend_of(a).cast(a, a.dtype, conjugate=True).swapaxes(-1, -2)


def writable(a: Array, part: Part = "full") -> Array:
    """Copy ``part`` of ``a`` for a kernel to overwrite, or reuse ``a`` if it has been donated."""
    if not (is_donated(a) and a.swapaxes(-1, -2).flags.c_contiguous):
        return backend_of(a).copy(a, part=part)
    return a if part == "full" else backend_of(a).copy(a, part=part, out=a)


@kernel(inline=True, fresh=True)
def load(
    *pieces: Array,
    spans: tuple[Span, ...],
    shape: tuple[int, int],
    dtype: Any,
    adjoint: bool = False,
) -> Array:
    """Put ``pieces``, or their adjoints, together as one tile. One that is 1-D is a column.

    Whatever they leave out is never read.
    """
    pieces = tuple(x[:, None] if x.ndim == 1 else adjoint_view(x) if adjoint else x for x in pieces)
    backend, batch = backend_of(pieces[0]), pieces[0].shape[:-2]
    tile = backend.empty((*batch, *shape), dtype)
    for piece, (top, bottom, left, right) in zip(pieces, spans, strict=True):
        checked(piece, (*batch, bottom - top, right - left), dtype)
        backend.copy(piece, out=tile[..., top:bottom, left:right])
    return tile


@kernel(inline=True)
def view_or_load(piece: Array, *, shape: tuple[int, int], dtype: Any, **options: Any) -> Array:
    """Do what ``load`` does with one piece, but let a real piece be the tile itself."""
    if piece.dtype != dtype or piece.dtype.kind != "f":
        return load(piece, shape=shape, dtype=dtype, **options)
    return checked(adjoint_view(piece) if options.get("adjoint") else piece, shape, dtype)


@kernel()
def symmetrize(a: Array) -> Array:
    """The Hermitian matrix whose lower triangle is that of ``a``."""
    backend = backend_of(a)
    full = backend.copy(a, part="hermitian")
    # A sum of the two triangles would not do, because CuPy flushes float32's subnormals to zero.
    below = backend.xp.tri(a.shape[-1], k=-1, dtype=bool)
    backend.xp.copyto(full.swapaxes(-1, -2), backend.cast(a, a.dtype, conjugate=True), where=below)
    return full


@kernel()
def constant(info: Array, value: float, shape: tuple[int, ...], dtype: Any) -> Array:
    """An array of ``shape`` for each matrix."""
    return backend_of(info).xp.full((*info.shape, *shape), value, dtype)


@kernel()
def identity(info: Array, span: Span, dtype: Any) -> Array:
    """One tile of the identity for each matrix."""
    xp, (top, bottom, left, right) = backend_of(info).xp, span
    tile = xp.eye(right - left, bottom - top, left - top, dtype).T
    return xp.broadcast_to(tile, (*info.shape, *tile.shape))


@kernel()
def noise(info: Array, shape: tuple[int, int], dtype: Any, seed: Any) -> Array:
    """The same Gaussian entries for each matrix, and for the same ``seed`` on the same back end."""
    backend, dtype = backend_of(info), np.dtype(dtype)
    real = np.finfo(dtype).dtype
    state = int(np.random.SeedSequence(seed).generate_state(1)[0])
    size = shape[1], shape[0] * (dtype.itemsize // real.itemsize)
    parts = backend.xp.random.default_rng(state).standard_normal(size, dtype=real)
    return backend.xp.broadcast_to(parts.view(dtype).T, (*info.shape, *shape))


@kernel()
def extend(corner: Array, span: Span, first: int = 0) -> Array:
    """One tile of the identity with a square in its top left, given from column ``first`` on."""
    backend, (top, bottom, left, right) = backend_of(corner), span
    tile = backend.copy(identity(no_failures(corner), span, corner.dtype))
    own = corner[..., top:bottom, left - first : right - first]
    backend.copy(own, out=tile[..., : own.shape[-2], : own.shape[-1]])
    return tile

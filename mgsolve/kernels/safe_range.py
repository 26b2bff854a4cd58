"""Find the tiles whose entries are near an end of the dtype's range, and scale them into it.

Nearly every matrix needs no scaling. Its scales are then None, and each kernel here hands its input
on untouched.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array, Part
from mgsolve.backends.scaling import any_unsafe, has_tiny, safe_scales
from mgsolve.flow.record import kernel
from mgsolve.kernels.cuts import stack
from mgsolve.kernels.status import column_sums, one_norm
from mgsolve.kernels.tiles import Span

Screen = tuple[Array, Array]
"""A tile's column sums once it is scaled, and its scale or None."""

Scales = tuple[Array, Array] | None
"""s and D, where s A D is what was factored. D is diagonal, or None for the identity."""

Policy = Literal["together", "columns", "first"]
"""Whose scale a tile takes: the whole matrix's, its block column's top tile's, or the first's."""


@kernel(small=True)
def screen(tile: Array, part: Part = "full", mirror: Part | None = None) -> Screen:
    """``column_sums`` of a tile in the safe range, and the scale that brings each matrix there."""
    backend, sums = backend_of(tile), column_sums(tile, part, mirror)
    if not (sums.size and any_unsafe(sizes := sums.max(-1), tile.dtype)):
        return sums, None
    scale = safe_scales(backend.xp, sizes, backend.copy(tile, part=part), (-2, -1))
    return column_sums(_times(tile, scale), part, mirror), scale


@kernel(small=True)
def screen_columns(b: Array) -> Screen:
    """Screen columns that each have a scale of their own. Their sums stay unscaled."""
    backend = backend_of(b)
    sums = backend.column_sums(b)
    scales = safe_scales(backend.xp, sums, b, (-2,)) if any_unsafe(sums, b.dtype) else None
    return sums[..., None], scales


@kernel(small=True)
def common_scale(*screens: Screen) -> Array:
    """One scale for all these parts of a matrix, or None. It is 1 if they span the whole range."""
    if all(scale is None for _, scale in screens):
        return None
    xp = backend_of(screens[0][0]).xp
    each = xp.stack([_or_ones(x) for x in screens])
    counts = xp.stack([sums.max(-1) > 0 for sums, _ in screens])
    least, most = xp.where(counts, each, np.inf).min(0), xp.where(counts, each, 0).max(0)
    return xp.where((most == 0) | ((least < 1) & (most > 1)), 1.0, least)


@kernel(small=True)
def rhs_scales(wanted: Any, *tiles: Array) -> Array:
    """The scales for these right-hand sides, or None. They are read only if ``wanted`` is set."""
    if wanted is None:
        return None
    return screen_columns(stack(*tiles) if len(tiles) > 1 else tiles[0])[1]


@kernel(outputs=2, small=True)
def norm_and_scales(
    *screens: Screen, spans: tuple[Span, ...], policy: Policy, dtype: Any
) -> tuple[Array, Scales]:
    """The 1-norm of s A, which is NaN just if NaN or inf was read, and the scales."""
    if (s := common_scale(*screens)) is None:
        return one_norm(*(sums for sums, _ in screens), spans=spans), None
    xp, own = backend_of(s).xp, [_or_ones(x) / s for x in screens]
    terms = (sums / x[..., None] for (sums, _), x in zip(screens, own, strict=True))
    norm = one_norm(*terms, spans=spans)
    if policy == "together":
        return norm, (s, None)
    if policy == "first":
        own = [_lift(screens[0], dtype) / s] * len(screens)
        norm = xp.where((own[0] * s > 1) & (norm * own[0] > np.finfo(dtype).max), np.nan, norm)
    D = xp.empty((*s.shape, max(right for *_, right in spans)))
    for x, (*_, left, right) in zip(own[::-1], spans[::-1], strict=True):
        D[..., left:right] = x[..., None]
    return norm, (s, D)


@kernel(small=True)
def tiny_entries(tile: Array, part: Part = "full", mirror: Part | None = None) -> Array:
    """Which matrices would lose digits here if they were scaled down?"""
    return has_tiny(backend_of(tile).copy(tile, part=part), (-2, -1))


@kernel(outputs=2, small=True)
def only_if_exact(norm: Array, scales: Any, *tiny: Array) -> tuple[Array, Scales]:
    """The norm and the scales, without scaling down a matrix that has ``tiny_entries``."""
    s, xp = scales[0], backend_of(norm).xp
    exact = xp.where((s < 1) & xp.stack(tiny).any(0), 1.0, s)
    return xp.asarray(norm * (exact / s)), (exact, None)


@kernel(free=True)
def by_own_scale(tile: Array, own: Screen) -> Array:
    """A tile in the safe range, given its ``screen``."""
    return tile if own[1] is None else _times(tile, own[1])


@kernel(free=True)
def by_first_scale(tile: Array, first: Screen) -> Array:
    """A tile of a matrix that is scaled up if its ``first`` tile is subnormal."""
    return tile if first[1] is None else _times(tile, _lift(first, tile.dtype))


@kernel(free=True)
def to_common_scale(x: Array, own: Screen, scales: Scales) -> Array:
    """What came of a tile at its ``own`` scale, as it would have at that of the whole matrix."""
    return x if scales is None else _times(x, scales[0] / _or_ones(own))


@kernel(free=True)
def rescale(x: Array, scales: Scales, power: float) -> Array:
    """x times a power of s."""
    return x if scales is None else _times(x, scales[0] ** power)


@kernel(free=True)
def rescale_rows(x: Array, scales: Scales, top: int, power: float, with_s: bool = True) -> Array:
    """Rows of (s D) ^ power · X from ``top`` down, or if not ``with_s`` of D ^ power · X."""
    if scales is None:
        return x
    return backend_of(x).lascl(x, _diagonal(scales, top, x.shape[-2], with_s)[..., None] ** power)


@kernel(free=True)
def rescale_columns(
    x: Array, scales: Scales, left: int, power: float, with_s: bool = True, upper: bool = False
) -> Array:
    """Scale columns from ``left`` on like ``rescale_rows``, or only their ``upper`` part."""
    if scales is None:
        return x
    backend, (m, n) = backend_of(x), x.shape[-2:]
    factors = _diagonal(scales, left, n, with_s)[..., None, :] ** power
    if upper:
        factors = backend.xp.where(backend.xp.tri(m, n, -left - 1, bool), 1.0, factors)
    return backend.lascl(x, factors)


@kernel(free=True)
def rescale_rhs(x: Array, rhs: Array, power: float) -> Array:
    """Each column of x times a power of the scale that ``rhs_scales`` gave it."""
    return x if rhs is None else backend_of(x).lascl(x, rhs[..., None, :] ** power)


@kernel(small=True)
def is_suspect(first: Array, *others: Array, dtype: Any) -> Array:
    """Might the matrix be out of range whose product with unit vectors has these column sums?"""
    sizes, real = (first + sum(others)).max(-1), np.finfo(dtype)
    return np.asarray(
        not ((sizes > float(real.tiny) ** 0.75) & (sizes < float(real.max) ** 0.75)).all()
    )


@kernel(small=True)
def scales_of(s: Array) -> Scales:
    """The scales that are just these numbers s."""
    return None if (s == 1).all() else (s.copy(), None)


@kernel(small=True)
def is_set(value: Any) -> Array:
    return np.asarray(value is not None)


def retried(
    routine: Callable[[Array], Any], a: Array, size: Callable[[Any], Array], *parts: str
) -> tuple[Any, Scales]:
    """``routine``'s results for s a, and the scales. ``size`` finds a norm of a in its results.

    So a routine that measures the matrices anyway need read them only once, if all are in range.
    """
    results = routine(a)
    if results is None or not any_unsafe(backend_of(a).cast(size(results), float), a.dtype):
        return results, None
    del results
    _, scale = screen(a, *parts)
    scales = None if scale is None else (scale, None)
    return routine(rescale(a, scales, 1)), scales


def exponent(scales: Scales, n: int) -> Any:
    """log₂ det(s D), for matrices of order n."""
    if scales is None:
        return 0
    xp = backend_of(scales[0]).xp
    return (xp.frexp(_diagonal(scales, 0, n, True))[1] - 1).sum(-1)


def _diagonal(scales: tuple[Array, Array], start: int, count: int, with_s: bool) -> Array:
    s, D = scales
    own = backend_of(s).xp.ones((*s.shape, count)) if D is None else D[..., start : start + count]
    return own * s[..., None] if with_s else own


def _lift(first: Screen, dtype: Any) -> Array:
    sums, scale = first[0], _or_ones(first)
    return backend_of(sums).xp.where(sums.max(-1) < scale * float(np.finfo(dtype).tiny), scale, 1.0)


def _or_ones(own: Screen) -> Array:
    sums, scale = own
    return backend_of(sums).xp.ones(sums.shape[:-1]) if scale is None else scale


def _times(x: Array, scale: Array) -> Array:
    return backend_of(x).lascl(x, scale[(..., *[None] * (x.ndim - scale.ndim))])

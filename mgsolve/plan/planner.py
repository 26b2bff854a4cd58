"""Choose a factorization's variant and its tiles."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from mgsolve import settings
from mgsolve.capacity import Capacity, capacity
from mgsolve.flow.arrays import Chunks
from mgsolve.plan import limits
from mgsolve.plan.grids import without_gaps
from mgsolve.plan.layout import Layout
from mgsolve.plan.tiling import is_whole, tiled
from mgsolve.plan.variants import Variant

# benchmarks/scaling_model finds that several GPUs overtake one from about this much arithmetic on.
# Below it, they wait for the chain of panels and for Dask.
_LONE_SECONDS = 0.5
_TCP_RATE = 1e9  # bytes a second

_watching: ContextVar[list[Layout] | None] = ContextVar("watching", default=None)


@contextmanager
def watch() -> Iterator[list[Layout]]:
    """Collect the layouts that are planned within."""
    seen: list[Layout] = []
    token = _watching.set(seen)
    try:
        yield seen
    finally:
        _watching.reset(token)


def plan(variants: Sequence[Variant], chunks: Chunks, dtype: np.dtype) -> Layout:
    """``choose`` for the workers that would run the graph now."""
    whole = is_whole(chunks, settings.tile_size())
    return noted(choose(variants, chunks, dtype, workers_for(whole)))


def workers_for(whole: bool) -> Capacity:
    """The workers that would run a graph now. For ``whole`` matrices a recent answer will do."""
    return capacity(settings.device(), fresh=_watching.get() is not None or not whole)


def noted(layout: Layout) -> Layout:
    """Tell ``watch`` of this layout."""
    if (seen := _watching.get()) is not None:
        seen.append(layout)
    return layout


def choose(
    variants: Sequence[Variant], chunks: Chunks, dtype: np.dtype, workers: Capacity
) -> Layout:
    """The layout of the first variant that fits these chunks and workers, or else a refusal.

    A variant fits if its tiling suits the chunks and a worker can make its largest call. Where the
    user has set a tile size, the variants whose calls would be larger than that come last.
    """
    device, forced = settings.device(), settings.tile_size()
    batch, (m, n) = tuple(map(without_gaps, chunks[:-2])), map(sum, chunks[-2:])
    oversized = None
    for variant in sorted(variants, key=lambda x: bool(x.cost.workspace) and n > (forced or n)):
        whole = Layout(variant, batch, (0, m), n, None, dtype, bool(forced), device, workers)
        whole = replace(whole, may_emulate=settings.emulation())
        if not whole.workspace_fits:
            oversized = whole
        elif layout := _on_one_gpu(whole, chunks[-2:]) or tiled(whole, chunks[-2:], forced):
            limits.admit_factor(layout)
            return layout
    divisible = any(x.cost.steering and x.cost.steering.recursion for x in variants)
    raise limits.no_variant(oversized, divisible)


def is_quicker_alone(layout: Layout, nbytes: int) -> bool:
    """Would one of several GPUs finish this work on ``nbytes`` of input sooner than all of them?"""
    workers = layout.capacity
    most = max(_LONE_SECONDS, nbytes / _TCP_RATE * workers.slow_links)
    return not layout.forced and workers.gpu and workers.workers > 1 and 0 < layout.seconds < most


def _on_one_gpu(whole: Layout, chunks: Chunks) -> Layout | None:
    """Plan for one of several GPUs, if that finishes sooner and has room for the input too."""
    workers, nbytes = whole.capacity, whole.m * whole.n * whole.dtype.itemsize
    if not is_quicker_alone(whole, nbytes):
        return None
    lone = replace(whole, capacity=replace(workers, workers=1), spared=workers.workers - 1)
    layout = tiled(lone, chunks, None)
    if not (layout and layout.blocked and layout.on_lone_worker):
        return None
    return layout if nbytes <= layout.spare_bytes else None

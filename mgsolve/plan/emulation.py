"""Whether a plan's products are emulated on the int8 tensor cores, and what memory that takes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from mgsolve.backends.emulation import gain
from mgsolve.backends.emulation.moduli import system
from mgsolve.backends.math_mode import MathMode
from mgsolve.kernels.gathering import INNER
from mgsolve.plan.grids import most
from mgsolve.plan.variants import Tiling

if TYPE_CHECKING:
    from mgsolve.plan.layout import Layout

_PRODUCT_BYTES = 256 << 20  # of integer products, which a thread holds at once
_ALWAYS_ALLOWED = 1 << 30  # bytes of residues, however small the matrix
_POOL_WASTE = 1.2  # Residues come in many sizes, which leave gaps in the pool.
_SMALL = 2048
_MARGIN = 1 / 8  # of a worker's limit, by which its running tasks may exceed that


def mode(layout: Layout) -> MathMode:
    """Emulate if the plan's typical update is faster for it, and its residues have room."""
    if not (layout.may_emulate and layout.cost.emulated and layout.m and layout.n):
        return MathMode.NATIVE
    workers, card = layout.capacity, _card(layout)
    if most(layout.batch) > 1 or not gain.pays(card, layout.dtype, *layout.typical_product):
        return MathMode.NATIVE
    allowed = max(layout.matrix_bytes, _ALWAYS_ALLOWED)
    if residue_bytes(layout) > min(allowed, _room(layout, workers.room or math.inf)):
        return MathMode.NATIVE
    return MathMode.INT8 | MathMode.GATHERED if workers.workers == 1 else MathMode.INT8


def pays_when_small(layout: Layout) -> bool:
    """Is the GPU so slow in floating point that even small products are better emulated?"""
    sizes = (layout.dtype, _SMALL), (np.dtype(float), 2 * _SMALL)
    return any(gain.pays(_card(layout), dtype, n, n, n) for dtype, n in sizes)


def _card(layout: Layout) -> gain.Ratios | None:
    return gain.ratios(layout.capacity.compute_capability) if layout.capacity.gpu else None


def _room(layout: Layout, room: float) -> float:
    """A steered program that spills anyway still spends its time in products, unlike a loop."""
    left = room - layout.peak_bytes
    return _MARGIN * room if layout.cost.steering and left < 0 else left


def typical_product(layout: Layout) -> tuple[int, int, int, int]:
    """The m, n and k of a factorization's large updates, and how many lines of them are shared."""
    half = min(layout.m, layout.n) // 2
    width = layout.division[0] if layout.division else layout.columns[1]
    if width >= layout.n:
        return half, half, half, 0
    if layout.storage.tiling is Tiling.COLUMNS and not layout.division:
        return layout.m - half, width, width, layout.m - half
    gathered = min(INNER, half if layout.cost.steering else half // 2)
    inner = max(gathered, width) if layout.capacity.workers == 1 else width
    return width, width, inner, 2 * width


def residue_bytes(layout: Layout) -> int:
    """What the residues of a panel take, and the integer products of two threads.

    The calls of a steered program that are tasks of their own share nothing.
    """
    m, n, k, _ = layout.typical_product
    apart = layout.cost.steering and not layout.steering.alone
    if layout.triangle and layout.capacity.workers == 1:
        k = max(k, min(INNER, layout.n // 2))
    lines = (m if apart else max(layout.m - k, m)) + min(n, 2048)
    planes = system(layout.dtype).planes
    forms = 1 if layout.division else layout.cost.emulated
    return int(
        _POOL_WASTE * (forms * planes * lines * k + 2 * min(4 * planes * m * n, _PRODUCT_BYTES))
    )

"""Where an emulated product is faster than a native one.

The answer depends only on the shapes and on the GPU's architecture, so that a tile that is computed
again has the same bits. Times are counted in int8 operations, so that only the ratios between a
card's rates matter, and those are about the same for all cards of an architecture.
"""

from typing import NamedTuple

import numpy as np

from mgsolve.backends.emulation.moduli import system

_LEAST_GAIN = 1.08
_FIXED_BYTES = 2.5e9  # that could be moved in the time of a product's launches and waits
_READERS = 4  # about as many products read an operand that is shared


class Ratios(NamedTuple):
    """How many int8 operations take as long as one flop in each precision, and as moving a byte."""

    double: float
    single: float
    byte: float
    sum_bytes: float = 7
    """How many bytes, in effect, are moved for each integer sum."""


_DATA_CENTRE = {
    (8, 0): Ratios(double=25, single=25, byte=280),
    (9, 0): Ratios(double=25.5, single=27.5, byte=480, sum_bytes=2.5),
    (10, 0): Ratios(double=80, single=45, byte=500),
}
# The other architectures have little hardware for double precision, and much for single. Their
# bytes count as dearer than they are, because splitting is arithmetic in double precision too.
_OTHERS = Ratios(double=120, single=2, byte=1500)
_FIRST, _LAST = (7, 5), (12, 9)  # the first with int8 tensor cores, and the last that is known


def ratios(compute_capability: tuple[int, int]) -> Ratios | None:
    """Those of an architecture, or None if it should emulate nothing."""
    known = _FIRST <= compute_capability <= _LAST
    return _DATA_CENTRE.get(compute_capability, _OTHERS) if known else None


def pays(card: Ratios | None, dtype: np.dtype, m: int, n: int, k: int, shared: int = 0) -> bool:
    """Is an m×k by k×n product faster when emulated? ``shared`` of its m + n lines are reused."""
    if card is None:
        return False
    planes, flops = system(dtype).planes, 2 * m * n * k
    native = flops * (card.single if dtype.char in "fF" else card.double)
    split = k * (m + n - shared + shared / _READERS) * (planes + 2.5 * dtype.itemsize)
    moved = card.sum_bytes * planes * m * n + split + _FIXED_BYTES
    return _LEAST_GAIN * (planes * flops + card.byte * moved) <= native * (1, 4)[dtype.kind == "c"]

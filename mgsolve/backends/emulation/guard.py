"""Scale the operands of a product, and decide whether emulating it would lose digits.

A row is rounded to integers at a scale that its 2-norm sets. So the error of an entry of A Bᵀ is
about u ‖a‖ ‖b‖ for its two rows, where a native product has u |a|·|b|. The two differ by the cosine
of the angle between |a| and |b|. That angle is at most the sum of their angles to a vector of ones,
and each of those follows from a row's 1-norm and 2-norm. That clears most dense operands. For the
rest, one more int8 product, of the magnitudes, bounds each cosine from below.
"""

import math
from typing import NamedTuple

import numpy as np

from mgsolve.backends.emulation.engine import Array, Engine
from mgsolve.backends.emulation.moduli import system

_LEAST_COSINE = 1 / 16
_ROOT_MEAN_SQUARE = 32  # of a row's magnitudes as int8, which leaves room for four times as much
_RANGE = 2.0**400  # Within it, no square or scale leaves the normal numbers.
_WIDEST_BALANCE = 200  # powers of two


class Balance(NamedTuple):
    """Powers of two for the columns of each operand, whose products are all the same."""

    weights: tuple[np.ndarray | None, np.ndarray | None] = None, None
    product: float = 1
    zero_columns: int = 0


class Scaling(NamedTuple):
    """What turns each row of an operand into integers, and their widest angle to the ones."""

    scales: np.ndarray
    magnitude_scales: np.ndarray
    """What gives each row the same length, for the product of magnitudes. A zero row has NaN."""
    angle: float


def balance(engine: Engine, parts: list[Array]) -> Balance | None:
    """Even out the columns of this operand, at the other's cost. None means that it is unsafe.

    No weight is below 1, so that nothing underflows. The other's is 0 against a column of zeros.
    """
    sums = np.concatenate([engine.row_sums([x.T], [None])[0] for x in parts])
    if not (_is_safe(sums) and (used := sums > 0).any()):
        return None
    sizes = np.log2(sums[used])
    exponents = np.rint(sizes - sizes.mean())
    if (width := np.ptp(exponents)) > _WIDEST_BALANCE:
        return None
    if not width and used.all():
        return Balance()
    own, other = np.ones(len(sums)), np.zeros(len(sums))
    own[used], other[used] = 2 ** (exponents.max() - exponents), 2 ** (exponents - exponents.min())
    return Balance((own, other), 2**width, int((~used).sum()))


def scaling(engine: Engine, parts: list[Array], weights: list[Array], zeros: int) -> Scaling | None:
    """Measure an operand, of which ``zeros`` columns are known to be 0. None means unsafe."""
    sums, squares = engine.row_sums(parts, weights)
    if not _is_safe(sums):
        return None
    norms, length = np.sqrt(np.where(sums > 0, squares, 1)), sum(x.shape[1] for x in parts) - zeros
    scales = np.ldexp(0.5, np.frexp(system(parts[0].dtype).largest_norm / norms)[1])
    cosine = np.min(sums / norms, initial=math.sqrt(length), where=sums > 0) / math.sqrt(length)
    even = np.where(sums > 0, _ROOT_MEAN_SQUARE * math.sqrt(length) / norms, np.nan)
    return Scaling(scales, even, math.acos(cosine))


def is_accurate(*angles: float) -> bool:
    """Will every entry of a product of operands with these angles be about as good as natively?"""
    return math.cos(sum(angles)) >= _LEAST_COSINE


def least_product(length: int) -> float:
    """What every entry in a product of magnitudes must reach, with this many columns in use."""
    return _LEAST_COSINE * _ROOT_MEAN_SQUARE**2 * length


def _is_safe(sums: np.ndarray) -> bool:
    """NaN, inf and extreme scales are left to the native product."""
    return bool(((sums == 0) | ((sums > 1 / _RANGE) & (sums < _RANGE))).all())

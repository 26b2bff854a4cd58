"""The residue number system for each dtype, and its constants for the Chinese remainder theorem.

The moduli are coprime, and their residues fit int8. Modulo each of those for complex numbers, −1
has a square root ι. So x + iy is kept as the two residues x + ιy and x − ιy, which multiply
independently of each other. A complex product then takes two real ones for each modulus.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

LIMB = 2.0**40
"""The base in which the large constants are written. Sums of limbs times residues are exact."""

_REAL = 256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197
_COMPLEX = 241, 233, 229, 221, 205, 197, 193, 181, 173, 157, 149, 137, 113, 109, 101, 97
_SINGLE = 8  # of either kind are enough for single precision
_SLACK = 1 - 2.0**-10  # for the rounding of the norms and of the entries


@dataclass(frozen=True, eq=False)
class System:
    """The constants of one dtype. Those that are too large for float64 are in three limbs."""

    moduli: tuple[int, ...]
    roots: tuple[int, ...]
    """The square root of −1 for each modulus, or zeros for a real dtype."""
    signs: int
    """How many residues an entry has for each modulus."""
    product: np.ndarray
    """P, the product of the moduli."""
    weights: np.ndarray
    """By part of the result and by modulus, what a residue counts for in the result modulo P.

    The real part has the sum of a modulus's residues, and the imaginary part their difference.
    """

    @property
    def planes(self) -> int:
        """How many int8 stand for an entry, which is also how many products they take."""
        return self.signs * len(self.moduli)

    @property
    def largest_norm(self) -> float:
        """The product of two vectors that are no longer than this lies within ±P/2."""
        return _SLACK * math.sqrt(math.prod(self.moduli) / 2)


@functools.cache
def system(dtype: np.dtype) -> System:
    """The system whose products are as accurate as those in ``dtype``.

    One modulus fewer would match the native product's error bound. But on a sparse matrix, or where
    terms cancel as they do in LU, the native product is several times better than its bound.
    """
    signs = 2 if dtype.kind == "c" else 1
    moduli = (_REAL, _COMPLEX)[signs - 1][: _SINGLE if dtype.char in "fF" else None]
    roots = tuple(
        next((x for x in range(p) if x * x % p == p - 1), 0) * (signs - 1) for p in moduli
    )
    whole = math.prod(moduli)
    weights = [
        [_limbs(whole // p * pow(whole // p * x, -1, p)) for p, x in zip(moduli, own, strict=True)]
        for own in ([signs] * len(moduli), [2 * x for x in roots])[:signs]
    ]
    return System(moduli, roots, signs, np.array(_limbs(whole)), np.array(weights))


def _limbs(x: int) -> list[float]:
    """The most significant comes first."""
    base = int(LIMB)
    return [float(x // base**2), float(x // base % base), float(x % base)]

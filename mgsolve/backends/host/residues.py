"""The steps of an emulated product in NumPy. ``emulation/engine.py`` says what they do.

A processor gains nothing by them, so no plan chooses them. The tests do, to check the arithmetic.
"""

import numpy as np

from mgsolve.backends.emulation.engine import Array, Block
from mgsolve.backends.emulation.gain import Ratios
from mgsolve.backends.emulation.moduli import LIMB, System, system


class HostEngine:
    ratios: Ratios | None = None
    alignment = 8
    block = 128, 64

    def upload(self, vector: np.ndarray) -> Array:
        return vector

    def row_sums(self, parts: list[Array], weights: list[Array]) -> np.ndarray:
        sizes = abs(_joined(parts, weights))
        return np.stack([sizes.sum(1), np.square(sizes).sum(1)])

    def split(self, parts: list[Array], weights: list[Array], scales: Array) -> Array:
        numbers, x = system(parts[0].dtype), np.rint(_joined(parts, weights) * scales[:, None])
        moduli, roots = (np.array(own)[:, None, None] for own in (numbers.moduli, numbers.roots))
        real, imaginary = (part.astype(np.int64) % moduli for part in (x.real, x.imag))
        planes = [real + sign * roots * imaginary for sign in (1, -1)[: numbers.signs]]
        return _reduced(np.stack(planes), moduli).astype(np.int8)

    def multiply(self, c: Array, a: Block, b: Block, out: Array) -> None:
        numbers = system(out.dtype)
        left, right = (x.residues[:: -1 if x.conjugated else 1].astype(float) for x in (a, b))
        products = (left @ right.mT).astype(np.int32).astype(np.int64)
        x = _reconstruct(numbers, products.sum(0), 0)
        if numbers.signs == 2:
            x = x + 1j * _reconstruct(numbers, products[0] - products[1], 1)
        x = x * a.units[:, None] * b.units
        out[...] = x if c is None else c - x

    def magnitudes(self, parts: list[Array], weights: list[Array], scales: Array) -> Array:
        return np.fmin(abs(_joined(parts, weights)) * scales[:, None], 127).astype(np.int8)

    def least_product(self, a: Array, b: Array) -> int:
        return int((a.astype(float) @ b.astype(float).T).min())

    def has_room(self, nbytes: int) -> bool:
        return True

    def synchronize(self) -> None:
        """NumPy's results are always complete."""


def _joined(parts: list[Array], weights: list[Array]) -> Array:
    """The weighted parts side by side, in double precision and in one layout."""
    wide = (x * (np.ones(1) if w is None else w) for x, w in zip(parts, weights, strict=True))
    return np.ascontiguousarray(np.hstack(list(wide)))


def _reduced(x: Array, moduli: Array) -> Array:
    """The residues of least magnitude."""
    return (x + moduli // 2) % moduli - moduli // 2


def _reconstruct(numbers: System, products: Array, part: int) -> Array:
    """The integers within ±P/2 that have these residues."""
    residues = _reduced(products, np.array(numbers.moduli)[:, None, None])
    limbs = np.tensordot(residues, numbers.weights[part], (0, 0))
    places = LIMB ** np.arange(2, -1, -1)
    limbs -= np.rint(limbs @ places / (numbers.product @ places))[..., None] * numbers.product
    return limbs[..., 0] * LIMB**2 + (limbs[..., 1] * LIMB + limbs[..., 2])

"""The steps of an emulated product that a back end provides."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from mgsolve.backends.emulation.gain import Ratios

Array = Any


def aligned(length: int, unit: int) -> int:
    return -(-length // unit) * unit


class Block(NamedTuple):
    """Some rows of an operand, ready to be multiplied."""

    residues: Array
    """int8, by sign, modulus, row and inner index. An engine may pad and reorder each plane."""
    units: Array
    """For each row, what its integer 1 stands for."""
    conjugated: bool = False


class Engine(Protocol):
    """An operand has a row for each row or column of the result, and comes in ``parts``.

    Those are matrices of any layout that stand side by side. ``weights`` has for each of them the
    powers of two by which its columns are multiplied, or None.
    """

    ratios: Ratios | None

    alignment: int
    """Residues can be cut between their rows at the multiples of this."""

    block: tuple[int, int]
    """The most rows and columns of a real result that should be made at once."""

    def upload(self, vector: np.ndarray) -> Array:
        """Bring float64 values to where the operands are."""

    def row_sums(self, parts: list[Array], weights: list[Array]) -> np.ndarray:
        """The sums of each row's magnitudes, and then those of their squares, on the host."""

    def split(self, parts: list[Array], weights: list[Array], scales: Array) -> Array:
        """Multiply the rows by their ``scales``, round to integers, and return the residues."""

    def multiply(self, c: Array, a: Block, b: Block, out: Array) -> None:
        """Write c − a bᵀ to ``out``, or the product if ``c`` is None."""

    def magnitudes(self, parts: list[Array], weights: list[Array], scales: Array) -> Array:
        """The scaled magnitudes as int8, rounded down and cut off at 127. NaN counts as 127."""

    def least_product(self, a: Array, b: Array) -> int:
        """The least entry of a bᵀ, for two results of ``magnitudes``."""

    def has_room(self, nbytes: int) -> bool:
        """Can this many bytes of residues be kept without crowding anything out?"""

    def synchronize(self) -> None:
        """Wait until all results are complete."""

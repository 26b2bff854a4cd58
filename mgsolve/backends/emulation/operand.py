"""One side of an emulated product, with a row for each row or column of the result."""

from collections.abc import Callable, Sequence

import numpy as np

from mgsolve.backends.emulation import guard
from mgsolve.backends.emulation.engine import Array, Block, Engine
from mgsolve.backends.emulation.moduli import system
from mgsolve.backends.shared import Shared


class Operand:
    """It is made of the matrices on this ``side`` of several products, each with its letter."""

    def __init__(
        self, engine: Engine, given: Sequence[tuple[Array, str]], side: int, shared: Shared | None
    ) -> None:
        self.engine, self.shared = engine, shared or Shared(keeps=False)
        self._conjugated = all(op == "C" for _, op in given)
        self.parts = [x if (op == "N") != side else x.T for x, op in given]
        for i, (x, op) in enumerate(given):
            if op == "C" and x.dtype.kind == "c" and not self._conjugated:
                self.parts[i] = self.parts[i].conj()
        self.rows, self.length = len(self.parts[0]), sum(x.shape[1] for x in self.parts)
        self._weights: list[Array] = [None] * len(given)
        self.residues: Array = None

    def measure(
        self, weights: np.ndarray | None = None, zeros: int = 0, unit: float = 1
    ) -> float | None:
        """Choose the rows' scales, and return their widest angle, or None if they are unsafe.

        The ``weights`` are for its columns, and the product will be multiplied by ``unit``.
        """
        if weights is not None:
            edges = np.cumsum([x.shape[1] for x in self.parts[:-1]], dtype=int)
            self._weights = [self.engine.upload(x) for x in np.split(weights, edges)]
        found = self.shared.get(
            "scaling", lambda: guard.scaling(self.engine, self.parts, self._weights, zeros)
        )
        if found is None:
            return None
        vectors = self.engine.upload(
            np.stack([found.scales, unit / found.scales, found.magnitude_scales])
        )
        self._scales, self._units, self._magnitude_scales = vectors
        return found.angle

    def magnitudes(self, start: int, stop: int) -> Array:
        """Those of these rows, for the guard."""
        parts, scales = [x[start:stop] for x in self.parts], self._magnitude_scales[start:stop]
        return self._shared(
            ("magnitudes", start), lambda: self.engine.magnitudes(parts, self._weights, scales)
        )

    def keep(self) -> None:
        """Split all rows at once if there is room, or find them split by an earlier product."""

        def split_all() -> Array:
            nbytes = system(self.parts[0].dtype).planes * self.rows * self.length
            room = self.engine.has_room(nbytes)
            return self.engine.split(self.parts, self._weights, self._scales) if room else None

        self.residues = self._shared("residues", split_all)

    def block(self, start: int, stop: int) -> Block:
        """These rows, which are split now unless all have been kept."""
        own = slice(start, stop)
        if self.residues is None:
            parts = [x[own] for x in self.parts]
            residues = self.engine.split(parts, self._weights, self._scales[own])
        else:
            residues = self.residues[:, :, own]
        return Block(residues, self._units[own], self._conjugated)

    def _shared(self, name: object, make: Callable[[], Array]) -> Array:
        def complete() -> Array:
            array = make()
            self.engine.synchronize()
            return array

        return self.shared.get(name, complete) if self.shared.keeps else make()

"""Where in a batch the failures lie, coarsely, over its first two axes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mgsolve import display

_CELLS = 64  # along each axis


@dataclass(frozen=True, eq=False)
class FailureMap:
    shape: tuple[int, int]
    """That of the first two axes, with 1 for any that the batch lacks."""
    places: np.ndarray
    """For each cell that has failures, the position of one of them."""
    counts: np.ndarray

    @classmethod
    def of(cls, info: np.ndarray) -> FailureMap:
        counts = (info != 0).reshape(*info.shape, 1, 1)
        counts = counts.sum(tuple(range(2, counts.ndim)))
        return cls(counts.shape, np.argwhere(counts), counts[counts > 0])._coarsened()

    @classmethod
    def joined(cls, axis: int, parts: list[FailureMap]) -> FailureMap:
        step = np.arange(2) == axis
        ends = np.cumsum([(0, 0), *(step * x.shape for x in parts)], 0)
        places = np.concatenate([x.places + start for x, start in zip(parts, ends, strict=False)])
        rows, columns = np.where(step, ends[-1], parts[0].shape).tolist()
        return cls((rows, columns), places, np.concatenate([x.counts for x in parts]))._coarsened()

    def text(self) -> str:
        """A strip along the first axis."""
        failed = set(self._cells()[:, 0].tolist())
        return "".join("x" if i in failed else "." for i in range(self._grid[0]))

    def picture(self) -> display.Html:
        flat, most, cells = self.shape[1] == 1, self.counts.max(initial=1), {}
        for (i, j), place, count in zip(
            self._cells(), self.places.tolist(), self.counts, strict=True
        ):
            colour = f"{display.ALARM}{round(110 + 145 * count / most):02x}"
            tip = f"{count:,} at or near {place[0] if flat else tuple(place)}"
            cells[(0, i) if flat else (i, j)] = colour, "", tip
        return display.grid(self._grid[::-1] if flat else self._grid, cells, flat)

    @property
    def _grid(self) -> tuple[int, int]:
        return min(self.shape[0], _CELLS), min(self.shape[1], _CELLS)

    def _cells(self) -> np.ndarray:
        return self.places * self._grid // np.maximum(self.shape, 1)

    def _coarsened(self) -> FailureMap:
        _, first, cell = np.unique(
            self._cells() @ [_CELLS, 1], return_index=True, return_inverse=True
        )
        return FailureMap(
            self.shape, self.places[first], np.bincount(cell, self.counts).astype(int)
        )

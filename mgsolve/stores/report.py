"""Info codes, reduced on the workers to counts and the first failed positions."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import dask.array as da
import numpy as np

from mgsolve import display
from mgsolve.errors import LISTED_FAILURES, Cause, describe_code
from mgsolve.flow.arrays import reduce_chunks
from mgsolve.stores.failure_map import FailureMap

_SHOWN = 5


@dataclass(frozen=True, repr=False)
class Report:
    """How the matrices of one factorization fared.

    ``counts`` maps each code that occurs, 0 included, to its number of matrices. ``indices`` lists
    the positions of the first 1,000 failed ones as tuples, and ``info`` their codes.
    """

    counts: dict[int, int]
    indices: list[tuple[int, ...]]
    info: list[int]
    _cause: Cause = field(compare=False)
    _map: FailureMap = field(compare=False)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def failed(self) -> int:
        return self.total - self.counts.get(0, 0)

    def __repr__(self) -> str:
        lines = self._lines()
        if any(self.indices):
            lines.append(f"along axis 0: {self._map.text()}")
        return "\n  ".join(lines)

    def _repr_html_(self) -> str:
        title, *lines = self._lines()
        if any(self.indices):
            rows, columns = self._map.shape
            axes = (
                f"axis 0 across, {rows:,} long"
                if columns == 1
                else f"axes 0 and 1, {rows:,} down and {columns:,} across"
            )
            lines += f"where they lie: {axes}", self._map.picture()
        return display.card(title, *lines)

    def _lines(self) -> list[str]:
        lines = [f"{self.failed:,} of {self.total:,} matrices failed"]
        kinds = [(code, count) for code, count in self.counts.items() if code]
        for code, count in kinds[:_SHOWN]:
            lines.append(f"{count:,} with info {code}: {describe_code(code, self._cause)}")
        if rest := kinds[_SHOWN:]:
            lines.append(f"{sum(count for _, count in rest):,} with other codes")
        if any(self.indices):
            lines.append("first at " + ", ".join(map(str, self.indices[:_SHOWN])))
        return lines


@dataclass(frozen=True)
class _Summary:
    """The failures in one box of the batch.

    Positions count from its corner, so chunk sizes need not be known.
    """

    shape: tuple[int, ...]
    counts: Counter[int]
    failures: list[tuple[tuple[int, ...], int]]
    map: FailureMap


def gather_report(info: da.Array, cause: Cause) -> Report:
    """Reduce the info codes on the workers, and bring their summary to the client."""
    summary = reduce_chunks(info, _summarize, _join).compute()
    indices, codes = [x for x, _ in summary.failures], [x for _, x in summary.failures]
    return Report(dict(sorted(summary.counts.items())), indices, codes, cause, summary.map)


def _summarize(info: np.ndarray) -> _Summary:
    codes, counts = np.unique(info, return_counts=True)
    places = map(tuple, np.argwhere(info)[:LISTED_FAILURES].tolist())
    tally = Counter(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
    return _Summary(
        info.shape, tally, [(place, int(info[place])) for place in places], FailureMap.of(info)
    )


def _join(axis: int, parts: Sequence[_Summary]) -> _Summary:
    failures, length = [], 0
    for part in parts:
        failures += [(_with(x, axis, x[axis] + length), code) for x, code in part.failures]
        length += part.shape[axis]
    counts = sum((part.counts for part in parts), Counter[int]())
    first = heapq.nsmallest(LISTED_FAILURES, failures)
    places = FailureMap.joined(axis, [x.map for x in parts])
    return _Summary(_with(parts[0].shape, axis, length), counts, first, places)


def _with(items: tuple[int, ...], axis: int, value: int) -> tuple[int, ...]:
    return (*items[:axis], value, *items[axis + 1 :])

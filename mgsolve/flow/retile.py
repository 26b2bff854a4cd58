"""Find the pieces of a user's chunks that make up a tile."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from dask.array.chunk import getitem

from mgsolve.flow.record import Node, Ref

# A chunk that feeds more tiles than this is cut up where it lies, not sent whole to each of them.
_MOST_READERS = 4


class Overlap(NamedTuple):
    """Where a range meets one part of an axis, counted from the part's start and the range's."""

    part: int
    in_part: tuple[int, int]
    in_range: tuple[int, int]


def edges(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(itertools.accumulate(sizes, initial=0))


def sizes(edges: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in itertools.pairwise(edges))


def even_edges(length: int, step: int) -> tuple[int, ...]:
    return (*range(0, max(length, 1), step), length)


def piece_count(old: tuple[tuple[int, ...], ...], new: tuple[tuple[int, ...], ...]) -> int:
    """Into how many pieces two chunkings of one array cut it."""
    return math.prod(
        len(a) if math.isnan(sum(a)) else max(len({*edges(a), *edges(b)}) - 1, 1)
        for a, b in zip(old, new, strict=True)
    )


class Source:
    """A Dask array whose last two axes are read in the tiles ``rows`` × ``columns``.

    A vector counts as one column, though its pieces stay 1-D. With ``adjoint`` the tiles are those
    of the array's adjoint, and the pieces are left for ``load`` to turn.
    """

    def __init__(
        self, array: Any, rows: tuple[int, ...], columns: tuple[int, ...], adjoint: bool = False
    ) -> None:
        self.adjoint = adjoint
        self._dtype = array.dtype
        self._name = array.name
        self._ndim = array.ndim
        down, across = array.chunks[-2:] if array.ndim > 1 else (*array.chunks, (1,))
        self._chunks = down, across
        if adjoint:
            down, across = across, down
        self._rows, self._columns = _feeds(edges(down), rows), _feeds(edges(across), columns)

    def pieces(
        self, block: tuple[int, ...], i: int, j: int, lower: bool = False
    ) -> tuple[list[Ref], tuple[tuple[int, int, int, int], ...]]:
        """The pieces of tile (i, j) of one block of the batch, and their spans within the tile.

        With ``lower``, those wholly above the diagonal of a diagonal tile are left out.
        """
        refs, spans = [], []
        for row, column in itertools.product(self._rows[i], self._columns[j]):
            (p, down, (top, bottom)), p_readers = row
            (q, across, (left, right)), q_readers = column
            if lower and i == j and bottom <= left:
                continue
            if self.adjoint:
                p, q, down, across = q, p, across, down
            key, readers = (self._name, *(*block, p, q)[: self._ndim]), p_readers * q_readers
            index = (*(slice(None) for _ in block), slice(*down), slice(*across))[: self._ndim]
            size = self._chunks[0][p] * self._chunks[1][q]
            if readers > _MOST_READERS:
                refs.append(Ref(Node(getitem, (Ref.to(key, size=size), index))))
            else:
                refs.append(Ref.to(key, index if readers > 1 else None, size))
            spans.append((top, bottom, left, right))
        return refs, tuple(spans)

    def is_chunk(self, pieces: list[Ref], dtype: Any) -> bool:
        """Is a tile with these pieces just one of the array's chunks?"""
        first = pieces[0]
        return len(pieces) == 1 and first.node.key and first.part is None and self._dtype == dtype

    @property
    def cut_count(self) -> int:
        """How many tasks cut pieces out of one block's chunks, if every tile is read."""
        down, across = (
            Counter(readers for tile in axis for *_, readers in tile)
            for axis in (self._rows, self._columns)
        )
        return sum(down[p] * across[q] for p in down for q in across if p * q > _MOST_READERS)


def overlaps(edges: tuple[int, ...], start: int, stop: int) -> Iterator[Overlap]:
    """Each part between these ``edges`` that meets the range from ``start`` to ``stop``."""
    for k in range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)):
        low, high = max(start, edges[k]), min(stop, edges[k + 1])
        if low < high:
            yield Overlap(k, (low - edges[k], high - edges[k]), (low - start, high - start))


def _feeds(chunks: tuple[int, ...], tiles: tuple[int, ...]) -> list[list[tuple[Overlap, int]]]:
    """For each tile along an axis, the chunks that it meets, and how many tiles each one feeds."""
    # An empty tile still takes its batch shape from a chunk.
    found = [
        list(overlaps(chunks, *span)) or [Overlap(0, (0, 0), (0, 0))]
        for span in itertools.pairwise(tiles)
    ]
    readers = Counter(x.part for tile in found for x in tile)
    return [[(x, readers[x.part]) for x in tile] for tile in found]

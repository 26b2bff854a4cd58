"""Find the pieces of a user's chunks that make up a tile."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dask.array.chunk import getitem

from mgsolve.flow.record import Node, Ref

# A chunk that feeds more tiles than this is cut up where it lies, not sent whole to each of them.
_MOST_READERS = 4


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
        if adjoint:
            down, across = across, down
        self._rows, self._columns = _overlaps(edges(down), rows), _overlaps(edges(across), columns)

    def pieces(
        self, block: tuple[int, ...], i: int, j: int, lower: bool = False
    ) -> tuple[list[Ref], tuple[tuple[int, int, int, int], ...]]:
        """The pieces of tile (i, j) of one block of the batch, and their spans within the tile.

        With ``lower``, those wholly above the diagonal of a diagonal tile are left out.
        """
        refs, spans = [], []
        for row, column in itertools.product(self._rows[i], self._columns[j]):
            (p, down, top, p_readers), (q, across, left, q_readers) = row, column
            bottom, right = top + down.stop - down.start, left + across.stop - across.start
            if lower and i == j and bottom <= left:
                continue
            if self.adjoint:
                p, q, down, across = q, p, across, down
            key, readers = (self._name, *(*block, p, q)[: self._ndim]), p_readers * q_readers
            index = (*(slice(None) for _ in block), down, across)[: self._ndim]
            if readers > _MOST_READERS:
                refs.append(Ref(Node(getitem, (Ref.to(key), index))))
            else:
                refs.append(Ref.to(key, index if readers > 1 else None))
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


def _overlaps(chunks: tuple[int, ...], tiles: tuple[int, ...]) -> list[list[tuple[Any, ...]]]:
    """For each tile along an axis: (chunk, slice of it, offset in the tile, tiles it feeds)."""

    def within(start: int, stop: int) -> Iterator[tuple[Any, ...]]:
        if start == stop:  # An empty tile still takes its batch shape from a chunk.
            yield 0, slice(0, 0), 0, 1
        for c in range(bisect.bisect_right(chunks, start) - 1, bisect.bisect_left(chunks, stop)):
            low, high = chunks[c], chunks[c + 1]
            if low < high:
                readers = bisect.bisect_left(tiles, high) - bisect.bisect_right(tiles, low) + 1
                piece = slice(max(start, low) - low, min(stop, high) - low)
                yield c, piece, max(low - start, 0), readers

    return [list(within(start, stop)) for start, stop in itertools.pairwise(tiles)]

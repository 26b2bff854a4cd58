"""Arithmetic on whole matrices in tiles. A Hermitian one has only the tiles of its lower triangle.

Its diagonal tiles are whole. Nothing here changes its operands.
"""

import bisect
import itertools
from collections.abc import Callable, Iterator

from mgsolve.flow.record import Tiles, Value, at_home
from mgsolve.kernels import dense
from mgsolve.kernels.cuts import block
from mgsolve.kernels.tiles import load, mirrored

Edges = tuple[int, ...]

_PAIRS = 8  # in one task of a product
_GROUPS = 4  # of those, that are worth bringing to the result's home


def build(
    rows: Edges, columns: Edges, like: Tiles, make: Callable[[int, int], Value], hermitian: bool
) -> Tiles:
    """The tiles ``make(i, j)``. If ``hermitian``, only the lower triangle counts."""
    X = Tiles(rows, columns, like.dtype, placed=True)
    for j in range(X.count):
        for i in range(j if hermitian else 0, len(rows) - 1):
            X[i, j] = make(i, j)
            if hermitian and i == j:
                X[i, j] = mirrored(X[i, j])
    return X


def each(A: Tiles, make: Callable[[int, int], Value]) -> Tiles:
    X = Tiles(A.rows, A.columns, A.dtype, placed=True)
    for i, j in A.values:
        X[i, j] = make(i, j)
    return X


def shifted(A: Tiles, shift: float) -> Tiles:
    """A + shift · I, which shares the tiles off the diagonal."""
    return each(A, lambda i, j: dense.combine(A[i, j], shift=shift) if i == j else A[i, j])


def column(A: Tiles, j: int) -> list[Value]:
    return [A[i, j] if (i, j) in A.values else dense.turn(A[j, i]) for i in range(len(A.rows) - 1)]


def in_rows(x: Value, A: Tiles, count: int) -> Tiles:
    """A whole matrix of ``count`` columns, cut up for A to multiply."""
    X = Tiles(A.columns, (0, count), A.dtype)
    X.values = {(j, 0): block(x, (*A.columns[j : j + 2], 0, count)) for j in range(A.count)}
    return X


def whole(A: Tiles) -> Tiles:
    """A Hermitian matrix with all of its tiles."""
    return build(
        A.rows, A.columns, A, lambda i, j: A[i, j] if i >= j else dense.turn(A[j, i]), False
    )


def adjoint(A: Tiles) -> Tiles:
    return build(A.columns, A.rows, A, lambda i, j: dense.turn(A[j, i]), False)


def by_column(
    A: Tiles, change: Callable[[int, list[Value]], list[Value]], hermitian: bool = False
) -> Tiles:
    """The matrix whose block column j is ``change(j, that of A)``."""
    made: dict[int, list[Value]] = {}

    def make(i: int, j: int) -> Value:
        if j not in made:
            made.clear()
            made[j] = change(j, column(A, j))
        return made[j][i]

    return build(A.rows, A.columns, A, make, hermitian)


def product(
    A: Tiles, B: Tiles, ops: str = "NN", hermitian: bool = False, thin: bool = False
) -> Tiles:
    """op(A) op(B). If B is ``thin``, each of A's tiles is multiplied where it lies."""
    rows, inner = (A.rows, A.columns) if ops[0] == "N" else (A.columns, A.rows)
    size, depth = 1 if thin else _PAIRS, len(inner) - 1

    def make(i: int, j: int) -> Value:
        parts = []
        for first in range(0, depth, size):
            group = range(first, min(first + size, depth))
            pairs = [(_entry(A, i, k, ops[0]), _entry(B, k, j, ops[1])) for k in group]
            letters = tuple(a[1] + b[1] for a, b in pairs)
            parts.append(dense.product(letters, *(x for pair in pairs for x, _ in pair)))
            if not thin and depth <= _GROUPS * _PAIRS:
                at_home(parts[-1], (i, j))
        return parts[0] if len(parts) == 1 and not thin else dense.add(*parts)

    return build(rows, B.columns if ops[1] == "N" else B.rows, A, make, hermitian)


def frobenius(A: Tiles, shift: float = 0) -> Value:
    """The norm of A + shift · I."""
    mirrors = {
        (i, j): i != j and A.rows == A.columns and (j, i) not in A.values for i, j in A.values
    }
    terms = (dense.square_sum(A[i, j], shift * (i == j), 1 + mirrors[i, j]) for i, j in A.values)
    return dense.total(*terms, power=0.5)


def trace(A: Tiles) -> Value:
    return dense.total(*(dense.trace(A[k, k]) for k in range(A.count)))


def regrid(A: Tiles, rows: Edges, columns: Edges) -> Tiles:
    """The part of A between these edges, which may start past 0. What A lacks is left unset."""

    def make(i: int, j: int) -> Value:
        pieces, spans, shape = [], [], (rows[i + 1] - rows[i], columns[j + 1] - columns[j])
        tall = _overlaps(A.rows, *rows[i : i + 2])
        wide = list(_overlaps(A.columns, *columns[j : j + 2]))
        for p, source_rows, own_rows in tall:
            for q, source_columns, own_columns in wide:
                if (p, q) in A.values:
                    top, bottom, left, right = A.span(p, q)
                    span = (*source_rows, *source_columns)
                    entire = span == (0, bottom - top, 0, right - left)
                    pieces.append(A[p, q] if entire else block(A[p, q], span))
                    spans.append((*own_rows, *own_columns))
        if len(pieces) == 1:
            return pieces[0]
        return load(*pieces, spans=tuple(spans), shape=shape, dtype=A.dtype)

    down, across = (tuple(x - edges[0] for x in edges) for edges in (rows, columns))
    return build(down, across, A, make, False)


def beside(parts: list[Tiles]) -> Tiles:
    """Matrices with the same edges down, from left to right."""
    sources = [(X, j) for X in parts for j in range(X.count)]
    widths = (X.columns[j + 1] - X.columns[j] for X, j in sources)
    joined = Tiles(parts[0].rows, tuple(itertools.accumulate(widths, initial=0)), parts[0].dtype)
    joined.values = {
        (i, k): X[i, j] for k, (X, j) in enumerate(sources) for i in range(len(X.rows) - 1)
    }
    return joined


def _entry(A: Tiles, i: int, j: int, op: str) -> tuple[Value, str]:
    """Tile (i, j) of op(A), as a tile of A and what to do with it."""
    i, j = (i, j) if op == "N" else (j, i)
    return (A[i, j], op) if (i, j) in A.values else (A[j, i], "C" if op == "N" else "N")


def _overlaps(edges: Edges, start: int, stop: int) -> Iterator[tuple[int, Edges, Edges]]:
    """Each tile that meets a range, and where they meet: from the tile's start, and the range's."""
    for k in range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)):
        low, high = max(start, edges[k]), min(stop, edges[k + 1])
        yield k, (low - edges[k], high - edges[k]), (low - start, high - start)

"""Arithmetic on whole matrices in tiles, of any structure. Nothing here changes its operands."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from mgsolve.flow.record import Value
from mgsolve.flow.retile import overlaps
from mgsolve.flow.tiles import Edges, Structure, Tiles
from mgsolve.kernels import dense
from mgsolve.kernels.cuts import block, triangular_part
from mgsolve.kernels.status import code
from mgsolve.kernels.tiles import constant, load, symmetrize

_PAIRS = 8  # in one task of a product
_GROUPS = 4  # of those, that are worth bringing to the result's home


def build(
    rows: Edges,
    columns: Edges,
    like: Tiles,
    make: Callable[[int, int], Value],
    structure: Structure = Structure.GENERAL,
) -> Tiles:
    """The tiles ``make(i, j)``. Of a Hermitian matrix only the lower triangle counts."""
    X = Tiles(rows, columns, like.dtype, structure, placed=True)
    for i, j in X.positions():
        X[i, j] = make(i, j)
        if structure is Structure.HERMITIAN and i == j:
            X[i, j] = symmetrize(X[i, j])
    return X


def each(A: Tiles, make: Callable[[int, int], Value]) -> Tiles:
    """The tiles ``make(i, j)`` in place of those that A stores. They must keep its structure."""
    X = replace(A, placed=True, values={})
    for i, j in A.values:
        X[i, j] = make(i, j)
    return X


def filled(A: Tiles) -> Tiles:
    """A with diagonal tiles that are right throughout."""
    if A.diagonal_filled:
        return A

    def fill(tile: Value) -> Value:
        if A.structure is Structure.HERMITIAN:
            return symmetrize(tile)
        return triangular_part(tile, lower=A.structure is Structure.LOWER)

    return replace(each(A, lambda i, j: fill(A[i, j]) if i == j else A[i, j]), diagonal_filled=True)


def general(A: Tiles) -> Tiles:
    """A with all of its tiles."""
    if A.structure is Structure.GENERAL:
        return A
    A = filled(A)
    return build(A.rows, A.columns, A, lambda i, j: _tile(A, i, j))


def shifted(A: Tiles, shift: float) -> Tiles:
    """A + shift · I, which shares the tiles off the diagonal."""
    return each(A, lambda i, j: dense.axpby(A[i, j], shift=shift) if i == j else A[i, j])


def in_rows(x: Value, A: Tiles, count: int) -> Tiles:
    """A whole matrix of ``count`` columns, cut up for A to multiply."""
    X = Tiles(A.columns, (0, count), A.dtype)
    X.values = {(j, 0): block(x, (*A.columns[j : j + 2], 0, count)) for j in range(A.count)}
    return X


def adjoint(A: Tiles) -> Tiles:
    """Aᴴ"""
    A = filled(A)
    if A.structure is Structure.HERMITIAN:
        return replace(A, values=dict(A.values))
    return build(
        A.columns, A.rows, A, lambda i, j: dense.adjoint_copy(A[j, i]), A.structure.adjoint
    )


def by_column(
    A: Tiles,
    change: Callable[[list[Value]], list[Value]],
    structure: Structure = Structure.GENERAL,
) -> Tiles:
    """The matrix of this ``structure`` whose block columns are ``change`` of those of A."""
    A, made = filled(A), dict[int, list[Value]]()

    def make(i: int, j: int) -> Value:
        if j not in made:
            made.clear()
            made[j] = change([_tile(A, k, j) for k in range(len(A.rows) - 1)])
        return made[j][i]

    return build(A.rows, A.columns, A, make, structure)


def product(
    A: Tiles, B: Tiles, ops: str = "NN", structure: Structure | None = None, thin: bool = False
) -> Tiles:
    """op(A) op(B), where each letter of ``ops`` is N, or C for the conjugate transpose.

    A product of two lower or two upper triangles is one too. Any other is general, unless the
    caller knows its ``structure``. If B is ``thin``, each of A's tiles is multiplied where it lies.
    """
    if not set(ops) <= {"N", "C"}:
        raise ValueError(f"ops={ops!r} is not an option; use two of the letters N and C.")
    A, B = filled(A), filled(B)
    rows, inner = (A.rows, A.columns) if ops[0] == "N" else (A.columns, A.rows)
    columns, depth = B.columns if ops[1] == "N" else B.rows, len(inner) - 1
    size = 1 if thin else _PAIRS
    sums = Tiles(rows, columns, A.dtype, placed=not thin and depth <= _GROUPS * _PAIRS)

    def make(i: int, j: int) -> Value:
        terms = ((_entry(A, i, k, ops[0]), _entry(B, k, j, ops[1])) for k in range(depth))
        pairs, parts = [(a, b) for a, b in terms if a and b], []
        for first in range(0, len(pairs), size):
            group = pairs[first : first + size]
            letters = tuple(a[1] + b[1] for a, b in group)
            sums[i, j] = dense.product(letters, *(x for pair in group for x, _ in pair))
            parts.append(sums.values.pop((i, j)))
        return parts[0] if len(parts) == 1 and not thin else dense.add(*parts)

    return build(rows, columns, A, make, structure or _structure_of_product(A, B, ops))


def frobenius(A: Tiles, shift: float = 0) -> Value:
    """The Frobenius norm of A + shift · I."""
    A, mirrors = filled(A), A.structure is Structure.HERMITIAN
    terms = (
        dense.square_sum(A[i, j], shift * (i == j), 1 + (mirrors and i != j)) for i, j in A.values
    )
    return dense.total(*terms, power=0.5)


def trace(A: Tiles) -> Value:
    """The real part of the trace."""
    return dense.total(*(dense.trace(A[k, k]) for k in range(A.count)))


def regrid(A: Tiles, rows: Edges, columns: Edges) -> Tiles:
    """The part of A between these edges, which may start past 0.

    A keeps its structure if the edges are the same on both axes. Any other result is general.
    """
    if rows != columns:
        A = general(A)
    down, across = (tuple(x - edges[0] for x in edges) for edges in (rows, columns))
    X = Tiles.of_input(down, across, A.dtype, A.structure, placed=True)
    for i, j in X.positions():
        pieces, spans = [], []
        for row, column in itertools.product(
            overlaps(A.rows, *rows[i : i + 2]), overlaps(A.columns, *columns[j : j + 2])
        ):
            if A.structure.stores(*(source := (row.part, column.part))):
                (m, n), span = A.shape(*source), (*row.in_part, *column.in_part)
                pieces.append(A[source] if span == (0, m, 0, n) else block(A[source], span))
                spans.append((*row.in_range, *column.in_range))
        if len(pieces) > 1:
            pieces = [load(*pieces, spans=tuple(spans), shape=X.shape(i, j), dtype=A.dtype)]
        X[i, j] = pieces[0]
    return X


def beside(parts: list[Tiles]) -> Tiles:
    """Matrices with the same edges down, from left to right."""
    sources = [(X, j) for X in map(general, parts) for j in range(X.count)]
    widths = (X.columns[j + 1] - X.columns[j] for X, j in sources)
    joined = Tiles(parts[0].rows, tuple(itertools.accumulate(widths, initial=0)), parts[0].dtype)
    joined.values = {
        (i, k): X[i, j] for k, (X, j) in enumerate(sources) for i in range(len(X.rows) - 1)
    }
    return joined


def _tile(A: Tiles, i: int, j: int) -> Value:
    """Tile (i, j) of a filled A, whether it is stored or not."""
    if A.structure.stores(i, j):
        return A[i, j]
    if A.structure is Structure.HERMITIAN:
        return dense.adjoint_copy(A[j, i])
    return constant(code(A[j, i], 0, matrices=True), 0, A.shape(i, j), A.dtype)


def _entry(A: Tiles, i: int, j: int, op: str) -> tuple[Value, str] | None:
    """Tile (i, j) of op(A), as a tile of A and what to do with it. It is None where it is zero."""
    i, j = (i, j) if op == "N" else (j, i)
    if A.structure.stores(i, j):
        return A[i, j], op
    return (A[j, i], "C" if op == "N" else "N") if A.structure is Structure.HERMITIAN else None


def _structure_of_product(A: Tiles, B: Tiles, ops: str) -> Structure:
    left, right = (
        X.structure if op == "N" else X.structure.adjoint for X, op in zip((A, B), ops, strict=True)
    )
    return left if left is right and left is not Structure.HERMITIAN else Structure.GENERAL

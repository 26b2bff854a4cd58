"""A = Q R for a tall, skinny A in blocks of rows: factor each, then their stacked triangles.

The first block has just n rows, and joins only at the root. Householder's R depends on the rows
below those only through their Gram matrix, so the tree gives LAPACK's own R, signs included,
however A is cut. Every other block has n rows or more, and its first n stand for it in the tree.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from mgsolve.algorithms import safe_range
from mgsolve.algorithms.factored import SolvingFactors
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.cuts import rows, splice, stack
from mgsolve.kernels.householder import geqrf, larfb, upper
from mgsolve.kernels.safe_range import by_own_scale, rescale, to_common_scale
from mgsolve.kernels.status import first_failure

FAN_IN = 8


@dataclass(frozen=True)
class TSQRFactors(SolvingFactors):
    """The Q and R of s A."""

    QR: Tiles
    """The first tile is R. Each of the others has the reflectors of that block of rows."""
    T: list[Value]
    """The triangular factors of those blocks' reflectors."""
    tree_V: list[Value]
    """The reflectors of each group of stacked triangles, from the leaves to the root."""
    tree_T: list[Value]
    """Their triangular factors."""
    info: Value
    anorm: Value
    scales: Value

    @property
    def grid(self) -> Tiles:
        return self.QR


def factor(A: Tiles) -> TSQRFactors:
    """Factor each block at its own scale, and then their triangles at a common one."""
    screens, n, count = safe_range.screens(A), A.columns[-1], len(A.row_spans)
    anorm, scales = safe_range.measure(A, screens)
    R, blocks, tree_V, tree_T = [rescale(A[0, 0], scales, 1)], [], [], []
    for i in range(1, count):
        A[i, 0], _, T = geqrf(by_own_scale(A[i, 0], screens[i, 0]), 0)
        R.append(to_common_scale(upper(A[i, 0], 0, n), screens[i, 0], scales))
        blocks.append(T)
    for group in _groups(count):
        V, _, T = geqrf(stack(*(R[i] for i in group)), 0)
        R[group[0]] = upper(V, 0, n)
        tree_V.append(V)
        tree_T.append(T)
    A[0, 0] = R[0]
    return TSQRFactors(A, blocks, tree_V, tree_T, first_failure(anorm), anorm, scales)


def apply(F: TSQRFactors, B: list[Value], trans: str) -> list[Value]:
    """op(Q) B, where Q is the blocks' reflections times those of each group in turn."""
    n, count = F.QR.columns[-1], len(B)

    def by_blocks(X: list[Value]) -> list[Value]:
        return [X[0], *(larfb(X[i], F.QR[i, 0], F.T[i - 1], 0, trans) for i in range(1, count))]

    X = by_blocks(B) if trans == "C" else B
    heads = [X[0], *(rows(x, 0, n) for x in X[1:])]
    groups = list(zip(_groups(count), F.tree_V, F.tree_T, strict=True))
    for group, V, T in groups[:: 1 if trans == "C" else -1]:
        Z = larfb(stack(*(heads[i] for i in group)), V, T, 0, trans)
        for place, i in enumerate(group):
            heads[i] = rows(Z, place * n, (place + 1) * n)
    X = [heads[0], *map(splice, X[1:], heads[1:])]
    return X if trans == "C" else by_blocks(X)


def reduction_tree(blocks: Iterable[int], fan_in: int) -> tuple[list[list[int]], list[int]]:
    """The groups of blocks that are merged in turn, and the blocks that then meet at the root.

    Once a group is merged, its first block stands for it.
    """
    groups, standing = [], list(blocks)
    while len(standing) > fan_in:
        level = [standing[i : i + fan_in] for i in range(0, len(standing), fan_in)]
        groups += [group for group in level if len(group) > 1]
        standing = [group[0] for group in level]
    return groups, standing


def _groups(count: int) -> list[list[int]]:
    groups, root = reduction_tree(range(1, count), FAN_IN)
    return [*groups, [0, *root]]

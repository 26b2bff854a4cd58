"""A = Q R for a tall, skinny A in blocks of rows: factor each, then their stacked triangles.

The first block has just n rows, and joins only at the root. Householder's R depends on the rows
below those only through their Gram matrix, so the tree gives LAPACK's own R, signs included,
however A is cut. Every other block has n rows or more, and its first n stand for it in the tree.
"""

from mgsolve.algorithms import safe_range
from mgsolve.algorithms.factored import Factored
from mgsolve.flow.record import Tiles, Value
from mgsolve.kernels.cuts import rows, splice, stack
from mgsolve.kernels.householder import geqrf, reflect, upper
from mgsolve.kernels.safe_range import by_own_scale, rescale, to_common_scale
from mgsolve.kernels.status import first_failure

FAN_IN = 8


def factor(A: Tiles) -> Factored:
    """Tile 0 becomes R. The steps are each leaf's T, and then each group's panel and T."""
    screens, n, count = safe_range.screens(A), A.columns[-1], len(A.row_spans)
    size, scales = safe_range.measure(A, screens)
    R, steps = [rescale(A[0, 0], scales, 1)], list[tuple[Value, ...]]()
    for i in range(1, count):
        A[i, 0], _, T = geqrf(by_own_scale(A[i, 0], screens[i, 0]), 0)
        R.append(to_common_scale(upper(A[i, 0], 0, n), screens[i, 0], scales))
        steps.append((T,))
    for group in _groups(count):
        panel, _, T = geqrf(stack(*(R[i] for i in group)), 0)
        R[group[0]] = upper(panel, 0, n)
        steps.append((panel, T))
    A[0, 0] = R[0]
    return Factored(A, first_failure(size), size, steps, scales=scales)


def apply(F: Factored, B: list[Value], trans: str, height: int | None = None) -> list[Value]:
    """op(Q) B, where Q is the leaves' reflections times those of each group in turn."""
    n, count = F.tiles.columns[-1], len(B)

    def leaves(X: list[Value]) -> list[Value]:
        rest = (reflect(X[i], F.tiles[i, 0], *F.steps[i - 1], 0, trans) for i in range(1, count))
        return [X[0], *rest]

    X = leaves(B) if trans == "C" else B
    heads = [X[0], *(rows(x, 0, n) for x in X[1:])]
    groups = list(zip(_groups(count), F.steps[count - 1 :], strict=True))
    for group, (panel, T) in groups[:: 1 if trans == "C" else -1]:
        Z = reflect(stack(*(heads[i] for i in group)), panel, T, 0, trans)
        for place, i in enumerate(group):
            heads[i] = rows(Z, place * n, (place + 1) * n)
    X = [heads[0], *map(splice, X[1:], heads[1:])]
    return X if trans == "C" else leaves(X)


def _groups(count: int) -> list[list[int]]:
    """The blocks that are stacked, from the leaves to the root. A group's first stands for it."""
    groups, standing = [], list(range(1, count))
    while len(standing) > FAN_IN:
        level = [standing[i : i + FAN_IN] for i in range(0, len(standing), FAN_IN)]
        groups += [group for group in level if len(group) > 1]
        standing = [group[0] for group in level]
    return [*groups, [0, *standing]]

"""The triangular sweeps through one column group of a factor, each as a single task."""

from mgsolve.algorithms import lu, triangular
from mgsolve.algorithms.refinement.group_products import ColumnGroup, downwards, spans
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel


@kernel()
def sweep_lu(panels: ColumnGroup, x: Array, *, start: int, trans: str, forward: bool) -> Array:
    """Take x through the group's part of L or of U. A panel is its row order and itself.

    Inverted diagonal blocks would make a sweep quicker, but a refinement's steps less effective.
    """
    permutations, tiles = zip(*panels, strict=True)
    columns = [(tile, own.start) for tile, own in zip(tiles, spans(panels, start), strict=True)]
    if forward == (trans == "N"):
        return lu.solve_lower(columns, permutations, x, trans)
    return triangular.solve_upper(columns, x, trans)


@kernel()
def sweep_cholesky(
    panels: ColumnGroup, x: Array, *, start: int, forward: bool, inverted: bool
) -> Array:
    """Take x through the group's part of L or of Lᴴ, whose diagonal tiles may be ``inverted``."""
    backend = backend_of(x)

    def divide(b: Array, a: Array, trans: str) -> Array:
        if inverted:
            return backend.copy(backend.matmul(a, b, transa=trans), out=b)
        backend.trsm(a, b, trans=trans)
        return b

    def subtract(c: Array, a: Array, b: Array, transa: str) -> Array:
        backend.gemm(c, a, b, c, transa=transa)
        return c

    x = backend.copy(x)
    L = {(i, k): tile for k, panel in enumerate(panels) for i, tile in enumerate(panel, k)}
    X = [x[..., rows, :] for _, rows in downwards(panels[0], start)]
    triangular.sweep(L, X, len(panels), "N" if forward else "C", divide, subtract, order=iter)
    return x

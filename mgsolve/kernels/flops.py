"""LAPACK's leading terms for the steps of a factorization, from the shapes of their tiles."""

from typing import Any

Shape = tuple[int, int]


def potrf(a: Shape, start: int = 0) -> float:
    return a[0] ** 3 / 3


def trsm(b: Shape, a: Shape, diag_inverses: Any = None) -> float:
    return b[0] * b[1] * a[0]


def herk(c: Shape, *tiles: Shape) -> float:
    return c[0] ** 2 * sum(a[1] for a in tiles)


def gemm(c: Shape, a: Shape, b: Shape, *further: Shape) -> float:
    return 2 * a[0] * a[1] * c[1] + (gemm(c, *further) if further else 0)


def getrf(column: Shape, start: int) -> float:
    short, long = sorted((column[0] - start, column[1]))
    return long * short**2 - short**3 / 3


def eliminate(b: Shape, panel: Shape, order: Shape, start: int, diag_inverses: Any = None) -> float:
    height = b[0] - start
    width = min(panel[1], height)
    return b[1] * width * (2 * height - width)


def eliminate_transposed(b: Shape, panel: Shape, order: Shape, start: int, trans: str) -> float:
    return eliminate(b, panel, order, start)


def substitute(b: Shape, panel: Shape, start: int, trans: str = "N", first: int = 0) -> float:
    width = panel[1] - max(first - start, 0)
    return b[1] * width * (2 * max(start - first, 0) + width)


def geqrf(column: Shape, start: int) -> float:
    return 2 * getrf(column, start)


def larfb(c: Shape, panel: Shape, blocks: Shape, start: int, trans: str) -> float:
    return 2 * eliminate(c, panel, blocks, start)


def product(ops: tuple[str, ...], *pairs: Shape) -> float:
    each = zip(pairs[::2], pairs[1::2], ops, strict=True)
    return sum(2 * a[0] * a[1] * b[op[1] == "N"] for a, b, op in each)

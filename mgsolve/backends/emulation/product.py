"""An emulated product, block by block.

The integer arithmetic is exact. So neither the size of the blocks, nor which residues are kept for
later, has any effect on the result's bits.
"""

import itertools
from collections.abc import Sequence

from mgsolve.backends.emulation import gain, guard
from mgsolve.backends.emulation.engine import Array, Block, Engine, aligned
from mgsolve.backends.emulation.moduli import system
from mgsolve.backends.emulation.operand import Operand
from mgsolve.backends.math_mode import MathMode, current_mode
from mgsolve.backends.shared import UNSHARED, Shared, Sharing

_LONGEST = 2**17 - 1  # Longer sums of products of int8 may not fit int32.
_GUARD_SIDE = 8192
_STRIP = 1024  # columns of a triangle, which are made from the diagonal down

Span = tuple[int, int]


def pays(engine: Engine, like: Array, m: int, n: int, k: int, shared: int = 0) -> bool:
    """May a product of this size with one matrix ``like`` this be emulated, and is that faster?"""
    allowed = MathMode.INT8 in current_mode() and like.size == like.shape[-2] * like.shape[-1]
    return allowed and m * n * k > 0 and gain.pays(engine.ratios, like.dtype, m, n, k, shared)


def multiply(
    engine: Engine,
    c: Array,
    pairs: Sequence[tuple[Array, Array]],
    ops: Sequence[str],
    out: Array,
    shared: Sharing = UNSHARED,
    lower: bool = False,
) -> bool:
    """Write c − Σ op(a) op(b) to ``out``, or without ``c`` the sum. Each pair has two ``ops``.

    It returns False, with nothing written, if the native product is faster or more accurate. With
    ``lower``, only the lower triangle is needed, and the two operands have the same rows.
    """
    if MathMode.INT8 not in current_mode() or not out.size:
        return False
    m, n = out.shape[-2:]
    k = sum(a.shape[-1 if op[0] == "N" else -2] for (a, _), op in zip(pairs, ops, strict=True))
    if not pays(engine, out, m, n, k, m * bool(shared[0]) + n * bool(shared[1] or lower)):
        return False
    if k > _LONGEST or {x.dtype for p in pairs for x in p} != {out.dtype}:
        return False
    a, b = (
        Operand(
            engine, [(_matrix(x[i]), op[i]) for x, op in zip(pairs, ops, strict=True)], i, shared[i]
        )
        for i in range(2)
    )
    if not _prepare(engine, a, b):
        return False
    c, out = (x if x is None else _matrix(x) for x in (c, out))
    _multiply_blocks(engine, c, a, b, out, lower)
    return True


def _prepare(engine: Engine, a: Operand, b: Operand) -> bool:
    """Balance and measure the operands, and say whether their product may be emulated."""
    if MathMode.NORMWISE in current_mode():
        return a.measure() is not None and b.measure() is not None
    # The balance follows from a alone, so that a's residues serve against any b.
    b.shared = Shared(keeps=False)
    balance = a.shared.get("balance", lambda: guard.balance(engine, a.parts))
    if balance is None:
        return False
    first = a.measure(balance.weights[0], balance.zero_columns, 1 / balance.product)
    if first is None or not guard.is_accurate(first):
        return False
    if (second := b.measure(balance.weights[1], balance.zero_columns)) is None:
        return False
    if guard.is_accurate(first, second):
        return True
    least, side = guard.least_product(a.length - balance.zero_columns), _GUARD_SIDE
    return all(
        engine.least_product(a.magnitudes(*down), right) >= least
        for right in itertools.starmap(b.magnitudes, _spans(engine, b.rows, side))
        for down in _spans(engine, a.rows, side)
    )


def _multiply_blocks(
    engine: Engine, c: Array, a: Operand, b: Operand, out: Array, lower: bool
) -> None:
    """Keep the residues of one operand, and split the other a block at a time."""
    height, width = engine.block[0] // system(out.dtype).signs, engine.block[1]
    rows, columns = _spans(engine, a.rows, height), _spans(engine, b.rows, width)
    by_columns = lower or a.shared.keeps or (a.rows <= b.rows and not b.shared.keeps)
    for x, inner in (a, by_columns), (b, not by_columns):
        if inner or x.shared.keeps:
            x.keep()
    if lower and MathMode.NORMWISE in current_mode():
        b.residues = a.residues

    def make(down: Span, across: Span, left: Block, right: Block) -> None:
        own = slice(*down), slice(*across)
        engine.multiply(None if c is None else c[own], left, right, out[own])

    if not by_columns:
        for down in rows:
            left = a.block(*down)
            for across in columns:
                make(down, across, left, b.block(*across))
            del left
        return
    for across in _spans(engine, b.rows, min(width, _STRIP)) if lower else columns:
        right, top = b.block(*across), across[0] * lower
        for start, stop in _spans(engine, a.rows - top, 2 * height) if lower else rows:
            make((top + start, top + stop), across, a.block(top + start, top + stop), right)
        del right


def _spans(engine: Engine, length: int, most: int) -> list[Span]:
    """Cut a length into equal, aligned spans of about ``most`` or less."""
    step = aligned(-(-length // -(-length // most)), engine.alignment)
    return list(itertools.pairwise((*range(0, length, step), length)))


def _matrix(stack: Array) -> Array:
    return stack[(0,) * (stack.ndim - 2)]

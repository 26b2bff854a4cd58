"""How a tile loop arranges its updates for emulated products, which want a long inner dimension."""

import itertools
from collections.abc import Iterable

from mgsolve.backends.math_mode import MathMode, current_mode
from mgsolve.backends.shared import Shared
from mgsolve.flow.record import Ref, Value

INNER = 16384
"""From this length on, an emulated product gets little faster."""

_MOST_STEPS = 8


def depth(width: int) -> int:
    """How many steps on tiles of this width may share one update. It is a power of two."""
    if MathMode.GATHERED not in current_mode():
        return 1
    return min(1 << (-(-INNER // max(width, 1)) - 1).bit_length(), _MOST_STEPS)


def due(k: int, count: int, depth: int) -> tuple[range, range]:
    """Which steps' updates are applied after step k of ``count``, and to which later columns.

    Within each run of ``depth`` steps this is the order of the algorithm that halves its matrix.
    After such a run, all of its steps update all the rest. A depth of 1 is the right-looking loop.
    """
    done = k + 1
    steps = min(done & -done, depth)
    return range(done - steps, done), range(
        done, count if steps == depth else min(done + steps, count)
    )


def runs(steps: Iterable[int], depth: int) -> list[list[int]]:
    """Divide the steps into runs of this depth."""
    rest = iter(steps)
    return list(iter(lambda: list(itertools.islice(rest, depth)), []))


def pairs(left: Iterable[Value], right: Iterable[Value]) -> list[Value]:
    """The operands of several products, in the order in which a kernel takes them."""
    return [x for pair in zip(left, right, strict=True) for x in pair]


def share(operand: Value) -> Shared | None:
    """What lets all the products that read this operand split it only once."""
    return Shared(keeps=type(operand) is not Ref) if MathMode.INT8 in current_mode() else None

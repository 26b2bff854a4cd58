"""How the back end may compute products, as cuBLAS's math mode says it for a handle.

An algorithm sets a mode around its loop. It then reaches every product of the kernels that are
called within, whether they run at once or are recorded as tasks.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from enum import Flag, auto


class MathMode(Flag):
    """A mode permits another way to multiply, and never demands it.

    The float16 ones act on single precision only. Their operands must be within float16's range,
    and their sums are in float32.
    """

    NATIVE = 0
    """Products are computed in the operands' own precision."""
    FP16 = auto()
    """The operands may be rounded to float16."""
    FP16X3 = auto()
    """Each operand may be rounded to a sum of two float16, which takes three products."""
    INT8 = auto()
    """A product may be emulated by exact products of int8, if every entry stays as accurate."""
    NORMWISE = auto()
    """With INT8: an entry's error need only be small beside the norms of its row and column."""
    GATHERED = auto()
    """With INT8: all tiles are on one worker, so a loop may join several updates in one product."""


_mode: ContextVar[MathMode] = ContextVar("math_mode", default=MathMode.NATIVE)


def current_mode() -> MathMode:
    return _mode.get()


@contextmanager
def math_mode(mode: MathMode) -> Iterator[None]:
    """Compute the calling thread's products in this mode."""
    token = _mode.set(mode)
    try:
        yield
    finally:
        _mode.reset(token)


def normwise() -> AbstractContextManager[None]:
    """Within this, the caller's error bound is one by the norms of rows and columns."""
    mode = current_mode()
    return math_mode(mode | MathMode.NORMWISE if MathMode.INT8 in mode else mode)

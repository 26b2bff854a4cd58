"""How the back end may compute products, as cuBLAS's math mode says it for a handle.

An algorithm sets a mode around its loop. It then reaches every product of the kernels that are
called within, whether they run at once or are recorded as tasks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum


class MathMode(Enum):
    """A mode permits rounding and never demands it. The float16 ones act on single precision only.

    For those the operands must be within float16's range, and the sums are in float32.
    """

    NATIVE = "native"
    """Products are computed in the operands' own precision."""
    FP16 = "fp16"
    """The operands may be rounded to float16."""
    FP16X3 = "fp16x3"
    """Each operand may be rounded to a sum of two float16, which takes three products."""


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

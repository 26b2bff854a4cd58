"""The one place that asks the back end for a fused kernel, which does a whole routine at once.

The back end alone decides which stacks it has such a kernel for.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from mgsolve.backends import backend_of, with_second_chance
from mgsolve.backends.protocol import Array, on_gpu
from mgsolve.flow.record import Ref, Value


def try_fused(routine: str, a: Value, *others: Value, **options: Any) -> Any:
    """The results of the fused ``routine``, or None if there is none or ``a`` is a reference."""
    return None if type(a) is Ref else backend_of(a).fused(routine, a, *others, **options)


def run_fused_or(
    routine: str, driver: Callable[..., Any], arrays: Sequence[Array], dtype: Any
) -> Any:
    """Outside of any task, run the fused ``routine``, or else the ``driver`` with its results.

    A small stack takes only microseconds, so the back end's ``run`` is left to the driver.
    """
    backend = backend_of(next(filter(on_gpu, arrays), arrays[0]))

    def attempt() -> Any:
        if results := backend.fused(routine, *arrays, dtype=dtype):
            return results

        @functools.wraps(driver)
        def work() -> Any:
            return driver(*map(backend.adopt, arrays), dtype=dtype)

        return backend.run(work, wait=False)

    return with_second_chance(backend, attempt)

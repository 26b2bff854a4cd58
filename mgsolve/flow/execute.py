"""What a worker does around every kernel."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mgsolve import checks
from mgsolve.backends import select, with_second_chance
from mgsolve.backends.math_mode import MathMode, math_mode
from mgsolve.backends.protocol import Backend, on_gpu


def execute(
    device: str, function: Callable[..., Any], options: dict[str, Any], *values: Any
) -> Any:
    """Bring the arrays to this worker's back end, call ``function``, and wait for its work.

    Dask may send or spill the result, or free the inputs, as soon as this returns.
    """
    backend = select(device)

    @functools.wraps(function)
    def work() -> Any:
        return function(*adopt(backend, values), **options)

    return with_second_chance(backend, lambda: backend.run(work, wait=True))


def execute_in(mode: MathMode, *arguments: Any) -> Any:
    """``execute`` a kernel that was recorded in another math mode than the native one."""
    with math_mode(mode):
        return execute(*arguments)


def adopt(backend: Backend, value: Any) -> Any:
    """Bring an array, or all those within tuples and lists, to the back end."""
    if type(value) in (tuple, list):
        return type(value)(adopt(backend, item) for item in value)
    checks.dense("A chunk", value)
    if isinstance(value, np.ndarray | np.generic) or on_gpu(value):
        return backend.adopt(value if on_gpu(value) else np.asarray(value))
    return value

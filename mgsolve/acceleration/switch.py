"""Put mgsolve's functions in the place of Dask's, and take them out again."""

import functools
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import dask.array as da

from mgsolve.acceleration import dask_calls, numpy_calls
from mgsolve.flow.arrays import require_task_graphs

_on = threading.Lock()
"""It is held for as long as Dask's functions are replaced."""


def accelerate() -> ExitStack:
    """Make ``dask.array.linalg``, and ``numpy.linalg`` on Dask arrays, run on mgsolve.

    It acts at once, on every graph that this process builds from then on, in libraries too. Dask's
    functions keep their arguments, defaults and result forms, but take any chunks and stacks.
    NumPy's keep theirs, and stay lazy. Products of split matrices go to ``matmul``. Plain NumPy
    arrays, and whatever mgsolve does not serve, are left alone.

    Returns
    -------
    switch : context manager
        Leaving it, or calling its ``close``, restores what was in place before this call.

    Raises
    ------
    NotImplementedError
        If Dask's ``array.query-planning`` is on, which mgsolve does not work with.

    Examples
    --------
    >>> a = da.from_array([[0.0, 2.0], [4.0, 0.0]], chunks=1)
    >>> with mg.accelerate():
    ...     x = da.linalg.solve(a, da.ones(2))
    >>> x.compute()
    array([0.25, 0.5 ])
    """
    require_task_graphs()
    undo = ExitStack()
    if not _on.acquire(blocking=False):
        return undo
    undo.callback(_on.release)
    for module, ours in ((da.linalg, dask_calls.LINALG), (da, dask_calls.PRODUCTS)):
        for function in ours:
            original = getattr(module, function.__name__)
            _rebind(original, replacement := _trying(function, original))
            undo.callback(_rebind, replacement, original)
    _set_hook(_trying(numpy_calls.array_function, hook := da.Array.__array_function__))
    undo.callback(_set_hook, hook)
    return undo


def _trying(ours: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """Someone may keep the replacement, so it asks at each call whether it still applies."""

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        result = ours(*args, **kwargs) if _on.locked() else NotImplemented
        return original(*args, **kwargs) if result is NotImplemented else result

    return replacement


def _rebind(old: Callable[..., Any], new: Callable[..., Any]) -> None:
    """Replace a function in its own module, and in each that has imported it by name."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get(old.__name__) is old:
            setattr(module, old.__name__, new)


def _set_hook(hook: Callable[..., Any]) -> None:
    da.Array.__array_function__ = hook  # type: ignore[method-assign]

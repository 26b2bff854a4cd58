"""Run a group of calls within one task.

The task is as pure as its calls. Each value is dropped once its last reader has run, unless that
reader may overwrite it.
"""

from __future__ import annotations

import functools
import heapq
import operator
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from mgsolve.backends import helper, select, with_second_chance
from mgsolve.backends.math_mode import MathMode, math_mode
from mgsolve.backends.protocol import Backend
from mgsolve.backends.shared import Shared
from mgsolve.flow.donation import donate
from mgsolve.flow.execute import adopt

Path = tuple[Any, ...]
"""The indices that lead to a value within nested tuples."""

_MOST_ITEMS = 10  # Dask only estimates the size of a longer tuple, from a random sample.


class Slot(NamedTuple):
    """An argument that is one of the task's values, or a part of one.

    The results of the calls are numbered first, and then the inputs of the task.
    """

    number: int
    path: Path


class Call(NamedTuple):
    """A recorded call. One that is no ``kernel`` only moves data, and needs no back end."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    mode: MathMode
    kernel: bool
    overwrites: bool = False
    """May it overwrite its first argument?"""
    after: tuple[int, ...] = ()
    """Further calls that must be over before it, such as the other readers of that argument."""

    @property
    def sources(self) -> set[int]:
        """The numbers of the values that it reads."""
        return {x.number for x in self.arguments if type(x) is Slot}


@dataclass(frozen=True)
class Program:
    """The calls of one task. Of those that are ready, the first in the list goes next."""

    device: str
    calls: list[Call]
    result: Any
    """The number of the value to return, or nested tuples of such numbers."""
    threads: int


def nested(values: Sequence[Any]) -> tuple[Any, ...]:
    """Pack values, in their order, into tuples that are short enough for Dask to size."""
    while len(values) > _MOST_ITEMS:
        values = [tuple(values[i : i + _MOST_ITEMS]) for i in range(0, len(values), _MOST_ITEMS)]
    return tuple(values)


def paths(packed: Any, path: Path = ()) -> dict[int, Path]:
    """Say where each number lies in a program's ``result``."""
    if type(packed) is not tuple:
        return {packed: path}
    return {x: own for i, item in enumerate(packed) for x, own in paths(item, (*path, i)).items()}


def pick(value: Any, path: Path) -> Any:
    """Follow the ``path`` into ``value``."""
    return functools.reduce(operator.getitem, path, value)


def run_group(place: tuple[Any, ...], program: Program, *inputs: Any) -> Any:
    """Run the program. ``place`` is there for the scheduler's plugins, as ``keys.py`` explains."""
    backend = select(program.device)
    # A call may have overwritten its argument before it failed, so a second try starts over.
    run = _in_turn if program.threads == 1 else _side_by_side
    return with_second_chance(backend, functools.partial(run, backend, program, inputs))


def _in_turn(backend: Backend, program: Program, inputs: tuple[Any, ...]) -> Any:
    """Queue all calls on one stream, so that the host need not wait for the GPU between them."""

    def group() -> Any:
        run = _Run(program, inputs)
        run.serve(lambda work: work())
        return run.result(program.result)

    return backend.run(group, wait=True)


def _side_by_side(backend: Backend, program: Program, inputs: tuple[Any, ...]) -> Any:
    """Share the calls among threads, each of which has a stream and waits for its own call."""
    run = _Run(program, inputs)
    backend.run(lambda: None, wait=True)  # The helpers know nothing of the caller's stream.

    def serve() -> None:
        run.serve(functools.partial(select(program.device).run, wait=True))

    def assist() -> None:
        with helper(backend):
            serve()

    try:
        with ThreadPoolExecutor(program.threads - 1, "mgsolve-group") as pool:
            helpers = [pool.submit(assist) for _ in range(program.threads - 1)]
            serve()
        for future in helpers:
            future.result()
        return run.result(program.result)
    finally:
        run.clear()  # A helper's error refers to it in a cycle.


def _with_own_sharing(calls: list[Call]) -> dict[int, dict[str, Any]]:
    """Each call's options, with a Shared for this run that lasts until its last call is made."""
    own: defaultdict[Shared, Shared] = defaultdict(Shared)
    return {
        i: x.options | {"shared": _renewed(x.options["shared"], own)}
        if "shared" in x.options
        else x.options
        for i, x in enumerate(calls)
    }


def _renewed(value: Any, own: dict[Shared, Shared]) -> Any:
    # As a closure this would be in a cycle with itself, and keep all residues until a collection.
    return tuple(_renewed(x, own) for x in value) if type(value) is tuple else value and own[value]


class _Run:
    """The values of a program that is running, and its calls that are ready."""

    def __init__(self, program: Program, inputs: tuple[Any, ...]) -> None:
        calls = self._calls = program.calls
        self._device = program.device
        self._values = dict(enumerate(inputs, len(calls)))
        self._readers: list[list[int]] = [[] for _ in range(len(calls) + len(inputs))]
        self._missing = [0] * len(calls)
        self._uses = Counter(list(paths(program.result)))
        for i, call in enumerate(calls):
            for source in call.sources:
                self._uses[source] += 1
            for source in call.sources.union(call.after):
                self._readers[source].append(i)
                self._missing[i] += source < len(calls)
        self._options = _with_own_sharing(calls)
        self._ready = [i for i, count in enumerate(self._missing) if not count]
        self._unstarted, self._change = len(calls), threading.Condition()

    def serve(self, run_kernel: Callable[..., Any]) -> None:
        """Make calls until none is left. A thread that fails stops the others too."""
        try:
            while (i := self._next()) is not None:
                self._finish(i, self._make(self._calls[i], self._options.pop(i), run_kernel))
        finally:
            with self._change:
                self._unstarted = 0
                self._change.notify_all()

    def result(self, form: Any) -> Any:
        """Put the values in the place of their numbers."""
        return tuple(map(self.result, form)) if type(form) is tuple else self._values[form]

    def clear(self) -> None:
        self._values.clear()
        self._options.clear()

    def _next(self) -> int | None:
        with self._change:
            self._change.wait_for(lambda: self._ready or not self._unstarted)
            if not self._unstarted:
                return None
            self._unstarted -= 1
            return heapq.heappop(self._ready)

    def _make(self, call: Call, options: dict[str, Any], run_kernel: Callable[..., Any]) -> Any:
        values = [
            pick(self._values[x.number], x.path) if type(x) is Slot else x for x in call.arguments
        ]
        if not call.kernel:
            return call.function(*values)

        @functools.wraps(call.function)
        def work() -> Any:
            return call.function(*adopt(select(self._device), values), **options)

        with math_mode(call.mode), donate(values[0] if call.overwrites else None):
            return run_kernel(work)

    def _finish(self, i: int, value: Any) -> None:
        with self._change:
            self._values[i] = value
            for source in self._calls[i].sources:
                self._uses[source] -= 1
                if not self._uses[source]:
                    del self._values[source]
            for reader in self._readers[i]:
                self._missing[reader] -= 1
                if not self._missing[reader]:
                    heapq.heappush(self._ready, reader)
            self._change.notify_all()

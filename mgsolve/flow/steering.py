"""Programs whose next step depends on the numbers, such as an iteration, within a fixed graph.

A program is an algorithm that may call ``now``. ``steered`` makes one task of it. If that task can
hold all the data, the program gets arrays, and its kernels run at once. Otherwise it gets
references to the tiles where they lie, and ``remote.py`` hands its calls to the scheduler.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgsolve.backends import move
from mgsolve.backends.math_mode import MathMode, current_mode, math_mode
from mgsolve.flow import remote
from mgsolve.flow.execute import execute
from mgsolve.flow.record import Node, Ref, Traits, Value, kernel
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.tiles import Tiles
from mgsolve.flow.trees import Record, Tree, flatten, unflatten


@dataclass(frozen=True)
class _Job:
    program: Callable[..., Any]
    options: dict[str, Any]
    arguments: list[Any]
    """The skeleton of the program's arguments."""
    given: list[bool]
    """Which of their leaves come from tasks. The others are None."""
    result: Any
    """The skeleton that its result was declared to have."""
    mode: MathMode

    def __call__(self, *values: Value) -> tuple[Value, ...]:
        rest = iter(values)
        arguments = unflatten(self.arguments, (next(rest) if x else None for x in self.given))
        with math_mode(self.mode):
            leaves, skeleton = flatten(self.program(*arguments, **self.options))
        if skeleton != self.result:
            raise TypeError(f"A steered program gave {skeleton}, but had declared {self.result}.")
        return tuple(leaves)


def steered(
    program: Callable[..., Tree], schedule: Schedule, result: Tree, *arguments: Any, **options: Any
) -> Tree:
    """``program(*arguments, **options)``, as one task that decides what else is to be done.

    The arguments are trees of values. The graph is built before the program runs, so the form of
    its ``result`` must be declared, by a tree with None for each leaf. Unless that has Tiles among
    its fields, only its first leaf may be large where one task does all the work.
    """
    leaves, skeleton = flatten(list(arguments))
    if Ref not in map(type, leaves):
        return program(*arguments, **options)
    inputs, count = [x for x in leaves if x is not None], len(flatten(result)[0])
    job = _Job(program, options, skeleton, [x is not None for x in leaves], result, current_mode())
    if schedule.alone:
        whole = Node(steer, tuple(inputs), {"job": job}, traits=Traits(), steers=True)
        results = [Ref(whole, i) for i in range(count)]
        if isinstance(result, Record) and Tiles in map(type, vars(result).values()):
            results = [Ref(Node(operator.getitem, (Ref(whole), i))) for i in range(count)]
    else:
        # Dask would fuse the driver with a lone input, under a key that is soon released.
        places = [Ref(Node(remote.locate, (x,), small=True)) for x in (*inputs, inputs[0])]
        notes = [(x.part, x.node.home, x.node.shape) for x in inputs]
        driver = Ref(Node(drive, (job, schedule, _Notes(notes), *places), small=True, steers=True))
        anchors = [Ref(Node(remote.outlast, (x, driver), small=True)) for x in inputs]
        done = Ref(Node(remote.outlast, tuple(anchors), small=True))
        results = [Ref(Node(remote.fetch, (driver, done, i))) for i in range(count)]
    return unflatten(result, results)


def steer(*values: Value, job: _Job) -> tuple[Value, ...]:
    return job(*values)


@dataclass(frozen=True)
class _Notes:
    """Each input's part, home and shape, in a form that Dask does not look into."""

    each: list[tuple[Any, ...]]


def drive(job: _Job, schedule: Schedule, notes: _Notes, *places: Any) -> tuple[Any, ...]:
    """Run the program on the inputs' keys, or off a cluster on the inputs themselves."""
    if not isinstance(places[0], remote.Location):
        return execute(schedule.device, steer, {"job": job}, *places[:-1])
    with remote.Session.open(schedule) as session:
        found = session.whereabouts([place.key for place in places])
        nodes = {
            place.key: Node(key=place.key, home=home or current, shape=shape)
            for place, current, (_, home, shape) in zip(places, found, notes.each, strict=False)
        }
        parts = zip(places, notes.each, strict=False)
        return session.hand_over(job(*(Ref(nodes[x.key], part) for x, (part, *_) in parts)))


def now(value: Value) -> np.ndarray:
    """A small value on the host, once all that leads to it has run."""
    if type(value) is Ref:
        return remote.SESSION.get().gather(to_host(value))
    return to_host(value)


@kernel(small=True)
def to_host(value: Value) -> np.ndarray:
    return move(value, gpu=False)


def side_by_side(
    calls: Sequence[Callable[[], Tree]], shares: list[float], needed: Any
) -> list[Tree]:
    """Each call's result. On several workers they run at once, each on its share of them.

    The tree ``needed`` has all that the calls read, and that the caller will read afterwards.
    """
    session, mode = remote.SESSION.get(None), current_mode()
    if session:
        session.finish(flatten(needed)[0])
    if session is None or len(calls) < 2 or len(session.team) < 2:
        return [call() for call in calls]

    def run(call: Callable[[], Tree], own: remote.Session) -> Tree:
        remote.SESSION.set(own)
        with math_mode(mode):
            result = call()
        own.finish([x for x in flatten(result)[0] if x is not None])
        return result

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls, session.divide(shares)))

"""Programs whose next step depends on the numbers, such as an iteration, within a fixed graph.

A program is an algorithm that may call ``now``. ``steered`` makes one task of it. If that task can
hold all the data, the program gets arrays, and its kernels run at once. Otherwise it gets
references to the tiles where they lie, and ``remote.py`` hands its calls to the scheduler.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgsolve.backends import move
from mgsolve.flow import remote
from mgsolve.flow.execute import execute
from mgsolve.flow.record import Node, Ref, Tiles, Value, kernel
from mgsolve.flow.remote import Crew

Bundle = list[Any]
"""Values, Tiles and further such lists."""


@dataclass(frozen=True)
class _Job:
    program: Callable[..., Bundle]
    options: dict[str, Any]
    skeleton: Bundle
    """The program's arguments, with None for each value."""

    def __call__(self, *values: Value) -> tuple[Value, ...]:
        return tuple(_values(self.program(*_filled(self.skeleton, iter(values)), **self.options)))


def steered(
    program: Callable[..., Bundle], given: Bundle, like: Bundle, crew: Crew, **options: Any
) -> Bundle:
    """``program(*given, **options)``, whose results are laid out as ``like`` is.

    Unless ``like`` has Tiles, only the first result may be large on a crew that works alone.
    """
    inputs = list(_values(given))
    if Ref not in map(type, inputs):
        return program(*given, **options)
    job = _Job(program, options, _filled(given, itertools.repeat(None)))
    count = len(list(_values(like)))
    if crew.alone:
        whole = Node(steer, tuple(inputs), {"job": job})
        results = [Ref(whole, i) for i in range(count)]
        if any(isinstance(x, Tiles) for x in like):
            results = [Ref(Node(operator.getitem, (Ref(whole), i))) for i in range(count)]
    else:
        # Dask would fuse the driver with a lone input, under a key that is soon released.
        places = [Ref(Node(remote.locate, (x,), small=True)) for x in (*inputs, inputs[0])]
        notes = [(x.part, x.node.home, x.node.shape) for x in inputs]
        driver = Ref(Node(drive, (job, crew, _Notes(notes), *places), small=True))
        anchors = [Ref(Node(remote.outlast, (x, driver), small=True)) for x in inputs]
        done = Ref(Node(remote.outlast, tuple(anchors), small=True))
        results = [Ref(Node(remote.fetch, (driver, done, i))) for i in range(count)]
    return _filled(like, iter(results))


def steer(*values: Value, job: _Job) -> tuple[Value, ...]:
    return job(*values)


@dataclass(frozen=True)
class _Notes:
    """Each input's part, home and shape, in a form that Dask does not look into."""

    each: list[tuple[Any, ...]]


def drive(job: _Job, crew: Crew, notes: _Notes, *places: Any) -> tuple[Any, ...]:
    """Run the program on the inputs' keys, or off a cluster on the inputs themselves."""
    if not isinstance(places[0], remote.Location):
        return execute(crew.device, steer, {"job": job}, *places[:-1])
    with remote.Session.open(crew) as session:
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
    calls: Sequence[Callable[[], Bundle]], shares: list[float], needed: Bundle
) -> Bundle:
    """Each call's result. On several workers they run at once, each on its share of them.

    ``needed`` has all that the calls read, and that the caller will read afterwards.
    """
    session = remote.SESSION.get(None)
    if session:
        session.finish(list(_values(needed)))
    if session is None or len(calls) < 2 or len(session.team) < 2:
        return [call() for call in calls]

    def run(call: Callable[[], Bundle], own: remote.Session) -> Bundle:
        remote.SESSION.set(own)
        result = call()
        own.finish(list(_values(result)))
        return result

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls, session.divide(shares)))


def _values(bundle: Bundle) -> Iterator[Value]:
    for item in bundle:
        if isinstance(item, list):
            yield from _values(item)
        elif isinstance(item, Tiles):
            yield from (item[position] for position in sorted(item.values))
        else:
            yield item


def _filled(bundle: Bundle, values: Iterator[Value]) -> Bundle:
    def fill(item: Any) -> Any:
        if isinstance(item, list):
            return _filled(item, values)
        if not isinstance(item, Tiles):
            return next(values)
        tiles = Tiles(item.rows, item.columns, item.dtype, item.placed)
        for position in sorted(item.values):
            tiles[position] = next(values)
        return tiles

    return [fill(item) for item in bundle]

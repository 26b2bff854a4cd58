"""Turn recorded calls into Dask tasks, whose keys say where and how soon each should run.

A key is ``(name, "mgsolve", block, row, column, stage, urgency, serial, flops, job)``, whose parts
``scheduler_plugins/keys.py`` explains. Dask's optimizer drops annotations and renames fused tasks,
but it leaves all of a key after the name alone.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dask.task_spec import Task, TaskRef

from mgsolve.flow import order
from mgsolve.flow.execute import execute
from mgsolve.flow.record import Node, Ref

_MARK = "mgsolve"
_NOWHERE = (-1, -1)
_PLAIN = "getitem", "relay", "locate", "drive", "outlast", "fetch"  # These need no back end.


@dataclass(frozen=True)
class Route:
    """How a factorization gets through its workers and their memory."""

    workers: int = 1
    side: int = 0
    """The tiles along a side of the group that is kept in memory, or 0 if all of them fit."""
    alone: bool = False
    """Is it all on one worker and in its memory, so that the fewest tasks are the best?"""


class TaskWriter:
    """Collects the ``tasks`` of one graph layer. One with a ``route`` is a factorization."""

    def __init__(
        self,
        name: str,
        device: str,
        route: Route | None = None,
        job: str | None = None,
        serial: int = 0,
    ) -> None:
        self.name = name
        self.tasks: dict[Any, Any] = {}
        self._device = device
        self._route = route or Route()
        self._job = job if job is not None else name if route else ""
        self._resumes = job is not None  # A running program may yet refer to any of its calls.
        self._inline: dict[Node, Task] = {}
        self._keys: dict[Node, Any] = {}
        self._outputs: dict[tuple[Node, int], Any] = {}
        self._stored: dict[Any, Node] = {}
        self._block, self._serial = 0, itertools.count(serial)

    def write_chunks(self, chunks: Mapping[tuple[int, ...], Ref], weight: int = 1) -> None:
        """Write the tasks that lead to these chunks of the array named after the layer."""
        self._keys = {ref.node: (self.name, *index) for index, ref in chunks.items()}
        self._write(chunks.values(), weight)

    def write(self, refs: Iterable[Ref], weight: int = 1) -> None:
        """Write the tasks that lead to ``refs``, which ``stored`` then finds.

        Their flops are ``weight`` times those of one real matrix.
        """
        self._keys = {}
        self._write(refs, weight)

    def stored(self, ref: Ref) -> Ref:
        """The same value, for later layers, which know its task only by the key."""
        key = self.key(ref.node)
        node = Node(key=key, small=ref.node.small, home=ref.node.home, shape=ref.node.shape)
        return Ref(self._stored.setdefault(key, node), ref.part)

    def _write(self, refs: Iterable[Ref], weight: int) -> None:
        refs = list(refs)
        nodes, route, tasks = ancestry(refs), self._route, self.tasks
        kept = {ref.node for ref in refs}
        inline = set() if self._resumes else order.inlined(nodes, kept, route.alone)
        if route.workers > 1:
            nodes = order.with_relays(nodes, route.workers)
        homes = order.homes(nodes)
        stages = order.stages(nodes, homes, route.side) if route.side else {}
        urgencies = {} if route.side else order.urgencies(nodes)
        if route.workers > 1:
            urgencies = order.with_look_ahead(urgencies, homes)
        if route.alone:
            order.screen_late(urgencies, inline)
        names = {function: self._name(function) for function in {x.function for x in nodes}}
        for node in nodes:
            function: Any = node.function
            when = stages.get(node, 0), urgencies.get(node, 0), next(self._serial)
            work = round(weight * node.flops()), self._job
            key = names[function], _MARK, self._block, *homes.get(node, _NOWHERE), *when, *work
            values = [self._argument(x) if type(x) is Ref else x for x in node.arguments]
            if function.__name__ not in _PLAIN:
                function, values = execute, [self._device, function, node.options, *values]
            if node in inline:
                self._inline[node] = Task(None, function, *values)
            else:
                key = self._keys.setdefault(node, key)
                tasks[key] = Task(key, function, *values)
        if route.workers > 1 or route.alone:
            for panel, update in order.last_updates(nodes).items():
                key = self._keys[panel]
                tasks[key] = Task.fuse(tasks.pop(self._keys[update]), tasks[key], key=key)
        self._block += 1

    def _name(self, function: Any) -> str:
        """The dashboard shows the words of a name up to the first that is not all letters."""
        label, _, token = self.name.rpartition("-")
        return f"{label}-{function.__name__}-{token}".replace("_", "-")

    def key(self, node: Node) -> Any:
        return self._keys[node] if node.key is None else node.key

    def _argument(self, value: Ref) -> Any:
        """A panel's hundreds of readers share one, which is quicker to build and to send."""
        node, part = value.node, value.part
        if type(part) is int and (found := self._outputs.get((node, part))) is not None:
            return found
        whole = self._inline[node] if node in self._inline else TaskRef(self.key(node))
        picked = whole if part is None else Task(None, operator.getitem, whole, part)
        if type(part) is int:
            self._outputs[node, part] = picked
        return picked


def ancestry(refs: Iterable[Ref]) -> list[Node]:
    """The calls that ``refs`` depend on, in the order in which they were recorded."""
    found: set[Node] = set()
    pending = [ref.node for ref in refs]
    while pending:
        node = pending.pop()
        if node.key is None and node not in found:
            found.add(node)
            pending += node.inputs
    return sorted(found, key=operator.attrgetter("serial"))

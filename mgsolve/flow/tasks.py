"""Turn recorded calls into Dask tasks, whose keys say where and how soon each should run."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from dask.task_spec import Task, TaskRef

from mgsolve.backends.math_mode import MathMode
from mgsolve.flow import order
from mgsolve.flow.execute import execute, execute_in
from mgsolve.flow.record import Node, Ref
from mgsolve.flow.schedule import Schedule
from scheduler_plugins.keys import NOWHERE, STEERS, Place


class TaskWriter:
    """Collects the ``tasks`` of one graph layer.

    Those of a factorization carry its name as their ``job``. A running program's calls ``resume``
    its count of tasks at that number.
    """

    def __init__(
        self, name: str, schedule: Schedule, job: str = "", resume: int | None = None
    ) -> None:
        self.name = name
        self.tasks: dict[Any, Any] = {}
        self._schedule, self._job = schedule, job
        self._resumes = resume is not None  # A running program may yet refer to any of its calls.
        self._inline: dict[Node, Task] = {}
        self._keys: dict[Node, Any] = {}
        self._outputs: dict[tuple[Node, int], Any] = {}
        self._stored: dict[Any, Node] = {}
        self._block, self._serial = 0, itertools.count(resume or 0)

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
        nodes, schedule, tasks = ancestry(refs), self._schedule, self.tasks
        kept = {ref.node for ref in refs}
        inline = set() if self._resumes else order.inlined(nodes, kept, schedule.alone)
        if schedule.look_ahead:
            nodes = order.with_relays(nodes, schedule.workers)
        homes = order.homes(nodes)
        stages = order.stages(nodes, homes, schedule.side) if schedule.side else {}
        urgencies = {} if schedule.side else order.urgencies(nodes)
        if schedule.look_ahead:
            urgencies = order.with_look_ahead(urgencies, homes)
        if schedule.alone:
            order.screen_late(urgencies, inline)
        names = {function: self._name(function) for function in {x.function for x in nodes}}
        for node in nodes:
            function: Any = node.function
            when = stages.get(node, 0), urgencies.get(node, 0), next(self._serial)
            flops = STEERS if node.steers else round(weight * node.flops())
            place = Place(self._block, *homes.get(node, NOWHERE), *when, flops, self._job)
            key = place.key(names[function])
            values = [self._argument(x) if type(x) is Ref else x for x in node.arguments]
            if node.traits:
                function, values = execute, [schedule.device, function, node.options, *values]
            if node.mode is not MathMode.NATIVE:
                function, values = execute_in, [node.mode, *values]
            if node in inline:
                self._inline[node] = Task(None, function, *values)
            else:
                key = self._keys.setdefault(node, key)
                tasks[key] = Task(key, function, *values)
        if schedule.look_ahead or schedule.alone:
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

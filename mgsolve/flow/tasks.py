"""Turn recorded calls into Dask tasks, whose keys say where and how soon each should run."""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from dask.task_spec import Task, TaskRef

from mgsolve.backends.math_mode import MathMode
from mgsolve.flow import donation, groups, order, worker_groups
from mgsolve.flow.execute import execute, execute_in
from mgsolve.flow.record import Home, Node, Ref
from mgsolve.flow.runner import Call, Path, Program, Slot, nested, paths, pick, run_group
from mgsolve.flow.schedule import Grouping, Schedule
from scheduler_plugins.keys import NOWHERE, ONE_WORKER, STEERS, Place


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
        self._members: dict[Node, tuple[Path, int]] = {}  # with the size of their group's result
        self._homes: dict[Node, Home] = {}  # those of the members' groups
        self._stored: dict[Any, Node] = {}
        self._block, self._serial = 0, itertools.count(resume or 0)

    def write_chunks(self, chunks: Mapping[tuple[int, ...], Ref], weight: int = 1) -> None:
        """Write the tasks that lead to these chunks of the array named after the layer."""
        self._keys = {ref.node: (self.name, *index) for index, ref in chunks.items()}
        self._write(chunks.values(), weight, groups.of_chunks)

    def write(self, refs: Iterable[Ref], weight: int = 1) -> None:
        """Write the tasks that lead to ``refs``, which ``stored`` then finds.

        Their flops are ``weight`` times those of one real matrix.
        """
        self._keys = {}
        self._write(refs, weight, groups.of_factor)

    def stored(self, ref: Ref) -> Ref:
        """The same value, for later layers, which know its task only by the key."""
        old, key = ref.node, self.key(ref.node)
        path, size = self._members.get(old, (old.path, old.size))
        home = old.home and self._homes.get(old, old.home)
        node = Node(key=key, small=old.small, home=home, shape=old.shape, path=path, size=size)
        return Ref(self._stored.setdefault((key, path), node), ref.part)

    def _write(self, refs: Iterable[Ref], weight: int, divide: Callable[..., Any]) -> None:
        refs = list(refs)
        nodes, kept, limits = ancestry(refs), {ref.node for ref in refs}, self._schedule.grouping
        if limits and self._schedule.workers > 1:
            self._write_for_several(nodes, kept, limits, weight)
        elif limits and (found := divide(nodes, kept, limits)):
            for group, results in _with_results(found, kept):
                self._write_group(group, results, limits, weight)
        else:
            self._write_calls(nodes, kept, weight)
        self._block += 1

    def _write_for_several(
        self, nodes: list[Node], kept: set[Node], limits: Grouping, weight: int
    ) -> None:
        """Write the groups of several workers. Each is as urgent as its most urgent result."""
        nodes, homes, urgencies = self._ordered(nodes)
        chunks, workers = kept.intersection(self._keys), self._schedule.workers
        found = worker_groups.divide(nodes, kept, chunks, homes, workers, limits)
        for group, results in _with_results(found, kept):
            home, urgency = homes.get(group[-1], NOWHERE), max(urgencies[x] for x in results)
            self._homes |= dict.fromkeys(results, home)
            heaviest: Any = max(results, key=Node.flops).function
            self._write_group(
                group, results, limits, weight, heaviest.__name__, (*home, 0, urgency)
            )

    def _ordered(self, nodes: list[Node]) -> tuple[list[Node], dict[Node, Home], dict[Node, int]]:
        """Add the relays of panels, and find each call's home and, in memory, its urgency."""
        schedule = self._schedule
        if schedule.look_ahead:
            worthwhile = not schedule.grouping or schedule.grouping.look_ahead > 0
            nodes = order.with_relays(nodes, schedule.workers, worthwhile)
        homes, urgencies = order.homes(nodes), {} if schedule.side else order.urgencies(nodes)
        if schedule.look_ahead:
            urgencies = order.with_look_ahead(urgencies, homes)
        return nodes, homes, urgencies

    def _write_group(
        self,
        group: list[Node],
        results: list[Node],
        limits: Grouping,
        weight: int,
        kind: str = "group",
        where: tuple[int, int, int, int] = (*ONE_WORKER, 0, 0),
    ) -> None:
        """Write one task that makes all these calls, and gives a chunk or else its ``results``.

        ``where`` has the row, the column, the stage and the urgency of its Place.
        """
        flops = sum(node.flops() for node in group)
        threads = limits.threads if flops > len(group) * limits.call_flops else 1
        waits: dict[Node, list[Node]] = {}
        if threads > 1 and any(
            node.options.get("shared") and MathMode.INT8 in node.mode for node in group
        ):
            group, waits = order.step_by_step(group)
        elif threads > 1:
            urgencies = order.urgencies(group)
            group = sorted(group, key=lambda node: -urgencies[node])
        numbers, inputs = {node: i for i, node in enumerate(group)}, dict[Any, int]()
        donated = donation.donations(group, results)

        def slot(ref: Ref) -> Slot:
            node, part = ref.node, () if ref.part is None else (ref.part,)
            if node in numbers:
                return Slot(numbers[node], part)
            path = self._members[node][0] if node.key is None else node.path
            return Slot(inputs.setdefault(self.key(node), len(group) + len(inputs)), path + part)

        def call(node: Node) -> Call:
            assert node.function
            arguments = tuple(slot(x) if type(x) is Ref else x for x in node.arguments)
            after = tuple(numbers[x] for x in (*donated.get(node, ()), *waits.get(node, ())))
            kind = node.mode, bool(node.traits), node in donated
            return Call(node.function, arguments, node.options, *kind, after)

        work = STEERS if any(node.steers for node in group) else round(weight * flops)
        place = Place(self._block, *where, next(self._serial), work, self._job)
        key = carried = place.key(self._name(kind))
        result: Any = numbers[results[-1]]
        if results[-1] in self._keys:  # It is a chunk.
            key = self._keys[results[-1]]
        else:
            results.sort(key=lambda node: -node.entries)
            result = nested([numbers[x] for x in results]) if len(results) > 1 else result
            size = sum(x.entries for x in results)
            for number, path in paths(result).items():
                self._keys[group[number]], self._members[group[number]] = key, (path, size)
        program = Program(self._schedule.device, list(map(call, group)), result, threads)
        self.tasks[key] = Task(key, run_group, carried, program, *map(TaskRef, inputs))

    def _write_calls(self, nodes: list[Node], kept: set[Node], weight: int) -> None:
        """Write a task for each call, except for the cheap ones that join their readers."""
        schedule, tasks = self._schedule, self.tasks
        inline = set() if self._resumes else order.inlined(nodes, kept, schedule.alone)
        nodes, homes, urgencies = self._ordered(nodes)
        stages = order.stages(nodes, homes, schedule.side) if schedule.side else {}
        if schedule.alone:
            order.screen_late(urgencies, inline)
        functions: set[Any] = {node.function for node in nodes}
        names = {function: self._name(function.__name__) for function in functions}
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

    def _name(self, kind: str) -> str:
        """The dashboard shows the words of a name up to the first that is not all letters."""
        label, _, token = self.name.rpartition("-")
        return f"{label}-{kind}-{token}".replace("_", "-")

    def key(self, node: Node) -> Any:
        return self._keys[node] if node.key is None else node.key

    def _argument(self, value: Ref) -> Any:
        """A panel's hundreds of readers share one, which is quicker to build and to send."""
        node, part = value.node, value.part
        if type(part) is int and (found := self._outputs.get((node, part))) is not None:
            return found
        whole = self._inline[node] if node in self._inline else TaskRef(self.key(node))
        whole = Task(None, pick, whole, node.path) if node.path else whole
        picked = whole if part is None else Task(None, operator.getitem, whole, part)
        if type(part) is int:
            self._outputs[node, part] = picked
        return picked


def _with_results(
    found: list[list[Node]], kept: set[Node]
) -> Iterator[tuple[list[Node], list[Node]]]:
    """Pair each group with those of its calls that are kept, or that another group reads."""
    readers = Counter(source for group in found for node in group for source in node.inputs)
    for group in found:
        inside = Counter(source for node in group for source in node.inputs)
        yield group, [x for x in group if x in kept or readers[x] > inside[x]]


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

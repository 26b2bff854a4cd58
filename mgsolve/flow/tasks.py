"""Turn recorded calls into Dask tasks, whose keys say where and how soon each should run.

A key is ``(name, "mgsolve", block, row, column, urgency, serial)``. ``block`` numbers the chunks
of a stack, ``row`` and ``column`` are the task's home, and ``urgency`` is the length of the longest
chain of tasks that waits for it. Dask's optimizer drops annotations and renames fused tasks, but it
leaves all of a key after the name alone. ``scheduler_plugins`` reads them.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from dask.task_spec import Task, TaskRef

from mgsolve.flow.execute import execute
from mgsolve.flow.record import Home, Node, Ref

_MARK = "mgsolve"
_NOWHERE = (-1, -1)


class TaskWriter:
    """Collects the ``tasks`` of one graph layer."""

    def __init__(self, name: str, device: str) -> None:
        self.name = name
        self.tasks: dict[Any, Task] = {}
        self._token = name.rpartition("-")[2]
        self._device = device
        self._keys: dict[Node, Any] = {}
        self._stored: dict[Any, Node] = {}
        self._block = 0

    def write_chunks(self, chunks: Mapping[tuple[int, ...], Ref]) -> None:
        """Write the tasks that lead to these chunks of the array named after the layer."""
        self._keys = {ref.node: (self.name, *index) for index, ref in chunks.items()}
        self._write(chunks.values())

    def write(self, refs: Iterable[Ref]) -> None:
        """Write the tasks that lead to ``refs``, which ``stored`` then finds."""
        self._keys = {}
        self._write(refs)

    def stored(self, ref: Ref) -> Ref:
        """The same value, for later layers, which know its task only by the key."""
        key = self._key(ref.node)
        return Ref(self._stored.setdefault(key, Node(key=key, home=ref.node.home)), ref.part)

    def _write(self, refs: Iterable[Ref]) -> None:
        nodes = _ancestry(refs)
        homes, urgencies = _homes(nodes), _urgencies(nodes)
        for node in nodes:
            assert node.function is not None
            name = f"{node.function.__name__}-{self._token}"
            place = self._block, *homes.get(node, _NOWHERE), urgencies[node], len(self.tasks)
            key = self._keys.setdefault(node, (name, _MARK, *place))
            values = map(self._argument, node.arguments)
            if node.function.__name__ == "getitem":
                self.tasks[key] = Task(key, node.function, *values)
            else:
                head = self._device, node.function, node.options
                self.tasks[key] = Task(key, execute, *head, *values)
        self._block += 1

    def _key(self, node: Node) -> Any:
        return self._keys[node] if node.key is None else node.key

    def _argument(self, value: Any) -> Any:
        if not isinstance(value, Ref):
            return value
        whole = TaskRef(self._key(value.node))
        return whole if value.part is None else Task(None, operator.getitem, whole, value.part)


def _inputs(node: Node) -> list[Node]:
    return [x.node for x in node.arguments if isinstance(x, Ref)]


def _ancestry(refs: Iterable[Ref]) -> list[Node]:
    """The calls that ``refs`` depend on, in the order in which they were recorded."""
    found: set[Node] = set()
    pending = [ref.node for ref in refs]
    while pending:
        node = pending.pop()
        if node.key is None and node not in found:
            found.add(node)
            pending += _inputs(node)
    return sorted(found, key=operator.attrgetter("serial"))


def _homes(nodes: list[Node]) -> dict[Node, Home]:
    """A task that makes no tile of the factor goes to one that it reads, or follows its input."""
    homes: dict[Node, Home] = {}
    for node in nodes:
        inputs = _inputs(node)
        choices = [x.home for x in (node, *inputs)] + [homes.get(x) for x in inputs if not x.small]
        if home := next(filter(None, choices), None):
            homes[node] = home
    return homes


def _urgencies(nodes: list[Node]) -> dict[Node, int]:
    lengths = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        for source in _inputs(node):
            if source in lengths:
                lengths[source] = max(lengths[source], lengths[node] + 1)
    first = max(lengths.values(), default=0) + 1
    return {node: first if node.small else length for node, length in lengths.items()}

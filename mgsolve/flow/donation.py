"""Let a call within a group overwrite a value that nothing else will read.

The task stays pure, since only values that it made itself are donated. Which ones they are is
settled when the graph is built, so it does not depend on the timing of threads.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mgsolve.flow.record import Node, Ref

_donated: ContextVar[Any] = ContextVar("donated", default=None)


def donations(group: list[Node], results: Collection[Node]) -> dict[Node, list[Node]]:
    """Find the calls that may overwrite their first argument, and those that must read it first."""
    private, readers = set(group).difference(results), defaultdict(list)
    for node in group:
        for source in node.inputs:
            readers[source].append(node)

    def other_readers(node: Node) -> list[Node] | None:
        """A free kernel may hand on its own argument, so the readers of that count too."""
        first = node.arguments[0]
        source = first.node if type(first) is Ref and first.part is None else None
        if source is None or source not in private or not source.traits:
            return None
        others = list(readers[source])
        others.remove(node)
        if source.traits.fresh:
            return others
        earlier = other_readers(source) if source.traits.free else None
        return None if earlier is None else others + earlier

    found = ((x, other_readers(x)) for x in group if x.traits and x.traits.in_place)
    return {
        node: others
        for node, others in found
        if others is not None and all(x.serial < node.serial and _keeps_no_view(x) for x in others)
    }


def _keeps_no_view(node: Node) -> bool:
    return node.traits is not None and (node.small or node.traits.fresh)


@contextmanager
def donate(array: Any) -> Iterator[None]:
    """Within this, the calling thread's kernel may overwrite ``array``."""
    token = _donated.set(array)
    try:
        yield
    finally:
        _donated.reset(token)


def is_donated(array: Any) -> bool:
    return _donated.get() is array

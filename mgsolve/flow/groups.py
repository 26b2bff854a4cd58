"""Divide the calls of a lone worker into groups, each of which becomes one task.

Dask takes milliseconds for every task, which is longer than a GPU takes for most calls. So a group
is as large as its limits allow. Where one is not enough, the calls are taken in left-looking order:
a group then hands on only finished tiles, and no half-updated one stays in memory beside them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from mgsolve.flow.record import Node, Ref
from mgsolve.flow.schedule import Grouping

Group = list[Node]
"""Calls in an order in which they can run."""


def of_factor(nodes: list[Node], kept: Collection[Node], limits: Grouping) -> list[Group] | None:
    """Group the calls that lead to ``kept``, or return None if no groups are within the limits."""
    groups: list[Group] = []
    held = limits.threads * max((x.entries for x in nodes), default=0)
    flops, inputs, given = 0.0, set[object](), 0
    for step in _left_looking(nodes, kept):
        more = sum(x.flops() + limits.call_flops for x in step)
        read = {x.key: x.entries for node in step for x in node.inputs if x.key is not None}
        # The results of earlier groups count too, since a task holds all of one that it reads.
        held += sum(x.entries for x in step if x in kept) or max(x.entries for x in step)
        flops, given = flops + more, given + sum(read[key] for key in read.keys() - inputs)
        if not groups or flops > limits.flops or held + given > limits.entries:
            flops, inputs, given = more, set(), sum(read.values())
            if flops > limits.flops or held + given > limits.entries:
                return None
            groups.append([])
        groups[-1] += step
        inputs.update(read)
    return groups


def of_chunks(nodes: list[Node], chunks: Collection[Node], limits: Grouping) -> list[Group] | None:
    """Do the same for the chunks of an array, each of which is the last call of a group.

    That group also takes the calls that serve no other chunk. Calls that are independent of each
    other stay apart, so that Dask can drop those whose chunks nobody wants.
    """
    served: dict[Node, Node | None] = {x: x for x in chunks}  # None stands for several chunks.
    for node in reversed(nodes):
        for source in node.inputs:
            if served.setdefault(source, served[node]) is not served[node]:
                served[source] = None
    own = defaultdict(list)
    for node in nodes:
        own[served[node]].append(node)
    read = {x for node in nodes if served[node] for x in node.inputs if not served[x]}
    parts = [(part, read) for part in components(own.pop(None, []))]
    groups: list[Group] = []
    for part, kept in *parts, *((part, {chunk}) for chunk, part in own.items() if chunk):
        if (found := of_factor(part, kept, limits)) is None:
            return None
        groups += found
    return groups


def _left_looking(nodes: list[Node], kept: Collection[Node]) -> Iterator[list[Node]]:
    """Yield the calls that each finished tile still needs, and then the small ones that can follow.

    A tile is finished if it is kept, or if a kernel computes with it and does not replace it.
    """
    waiting, readers = set(nodes), defaultdict(list)
    finished = {x for x in nodes if x in kept}
    for node in nodes:
        for source in node.inputs:
            readers[source].append(node)
        finished.update(x.node for x in node.arguments[1:] if type(x) is Ref and x.node.flops())
    # The norm is recorded before the first step, but would have all tiles loaded at once.
    for tile in sorted(nodes, key=lambda x: x.small):
        if tile not in finished or tile not in waiting:
            continue
        step = [tile]
        waiting.remove(tile)
        for node in step:
            step += (needed := waiting.intersection(node.inputs))
            waiting -= needed
        step.sort(key=lambda x: x.serial)
        for node in step:
            for reader in readers[node]:
                if reader.small and reader in waiting and waiting.isdisjoint(reader.inputs):
                    waiting.remove(reader)
                    step.append(reader)
        yield step


def components(nodes: list[Node]) -> Iterator[list[Node]]:
    """Yield the sets of calls that are connected by their inputs, each in the recorded order."""
    unseen, neighbours = set(nodes), defaultdict(list)
    for node in nodes:
        for source in unseen.intersection(node.inputs):
            neighbours[node].append(source)
            neighbours[source].append(node)
    for first in nodes:
        if first in unseen:
            unseen.remove(first)
            part = [first]
            for node in part:
                part += (new := unseen.intersection(neighbours[node]))
                unseen -= new
            yield sorted(part, key=lambda x: x.serial)

"""Divide the calls of several workers into groups, each of which becomes one task.

Calls share a group if they run on one worker and no other worker's result comes between them. Dask
sends a task's result as a whole, so the tiles that leave a worker are made apart from those that
stay. Where a step is long, the tiles that the next panels need are kept apart too, so that they can
overtake the rest.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from operator import getitem
from typing import Any

from mgsolve.flow.groups import Group, components
from mgsolve.flow.record import Home, Node, Ref
from mgsolve.flow.schedule import Grouping
from scheduler_plugins.keys import Place


def divide(
    nodes: list[Node],
    kept: Collection[Node],
    chunks: Collection[Node],
    homes: Mapping[Node, Home],
    workers: int,
    limits: Grouping,
) -> list[Group]:
    """Group the calls that lead to ``kept``. Each of the ``chunks`` is the last call of a group.

    The groups are in an order in which they can run, and the last call of each has its home.
    """
    by_home = {home: Place(0, *home, 0, 0, 0, 0, "").worker(workers) for home in {*homes.values()}}
    seats = {node: by_home[home] for node, home in homes.items()}
    leaders, kinds = _classify(nodes, kept, chunks, seats, limits.look_ahead)
    levels: dict[Node, int] = defaultdict(int)
    for node in nodes:
        own = leaders[node]
        for source in filter(None, map(leaders.get, node.inputs)):
            if source is not own:
                levels[own] = max(levels[own], levels[source] + (kinds[source] != kinds[own]))
    # Info codes wait until their reader needs them, and so each worker picks its own in one task.
    for node in nodes:
        for source in node.inputs if node.small and node not in seats else ():
            if source.function is getitem and source in seats and source not in kept:
                levels[source] = levels[leaders[node]] - 1
    # Independent columns of a result stay apart, and so pass through the workers one after another.
    apart = {x: i for i, part in enumerate(components(nodes)) for x in part} if chunks else {}
    found: dict[tuple[int, Any, Any], Group] = defaultdict(list)
    for node in nodes:
        found[levels[leaders[node]], kinds[leaders[node]], apart.get(node)].append(node)
    ordered = sorted(found, key=lambda key: key[0])
    return [part for key in ordered for part in _within(found[key], limits)]


def _classify(
    nodes: list[Node],
    kept: Collection[Node],
    chunks: Collection[Node],
    seats: dict[Node, int],
    look_ahead: int,
) -> tuple[dict[Node, Node], dict[Node, Any]]:
    """Find each call's leader, whose group it joins, and the kind of each leader.

    Only calls of one kind share a group. A tile is finished if it is kept, leaves its worker, or is
    computed with. Its last update joins the call that finishes it.
    """
    readers, operands = defaultdict[Node, list[Node]](list), set[Node]()
    for node in nodes:
        for source in dict.fromkeys(node.inputs):
            readers[source].append(node)
        if node.traits and node.traits.flops:
            operands.update(x.node for x in node.arguments[1:] if type(x) is Ref)
    leaders, kinds = dict[Node, Node](), dict[Node, Any]()
    steps_left: dict[Node, int] = {}  # until the tile is finished
    for node in reversed(nodes):
        own, seat = readers[node], seats.get(node)
        destinations = [seats.get(leaders[x]) for x in own]
        finished = node in kept or node in operands or any(x != seat for x in destinations)
        left = steps_left[node] = 0 if finished else 1 + max(steps_left[x] for x in own)
        traits = node.traits if len(own) == 1 and node not in kept else None
        if traits and (traits.free or seat is None or (traits.flops and left == 1)):
            leaders[node] = leaders[own[0]]
            continue
        leaders[node] = node
        if seat is None or node in chunks:
            kinds[node] = node
        elif finished:
            row, column = node.home or (0, 0)
            soon = 0 < row - column <= look_ahead
            kinds[node] = seat, node.function, soon, *destinations[-1:]
        else:
            kinds[node] = seat, left < look_ahead
    return leaders, kinds


def _within(calls: Group, limits: Grouping) -> Iterator[Group]:
    """Split a group that is over the limits between its independent chains of calls.

    The last columns are the last to be finished, so counted from there the parts stay the same.
    """
    part: Group = []
    flops = entries = 0.0
    for chain in reversed(list(components(calls))) if len(calls) > 1 else [calls]:
        work, size = sum(x.flops() for x in chain), max(x.entries for x in chain)
        if part and (flops + work > limits.flops or entries + size > limits.entries):
            yield sorted(part, key=lambda x: x.serial)
            part, flops, entries = [], 0, 0
        part += chain
        flops, entries = flops + work, entries + size
    yield sorted(part, key=lambda x: x.serial)

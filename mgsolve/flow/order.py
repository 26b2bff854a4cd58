"""Where and how soon each recorded call should run. ``nodes`` are always in the recorded order."""

from collections import Counter
from itertools import pairwise
from operator import getitem
from typing import Any

from mgsolve.flow.record import Home, Node, Ref
from scheduler_plugins.keys import FULL_HEIGHT

LOOK_AHEAD = 4


def homes(nodes: list[Node]) -> dict[Node, Home]:
    """A task that makes no tile of the factor goes to one that it reads, or follows its input."""
    found: dict[Node, Home] = {}
    for node in nodes:
        home = node.home
        if home is None:
            inputs = node.inputs
            choices = [x.home for x in inputs] + [found.get(x) for x in inputs if not x.small]
            home = next(filter(None, choices), None)
        if home:
            found[node] = home
    return found


def urgencies(nodes: list[Node]) -> dict[Node, int]:
    """The length of the longest chain that waits for each, so the next panel overtakes the rest."""
    lengths = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        length = lengths[node] + 1
        for source in node.inputs:
            if lengths.get(source, length) < length:
                lengths[source] = length
    first = max(lengths.values(), default=0) + 1
    return {node: first if node.small else length for node, length in lengths.items()}


def with_look_ahead(urgencies: dict[Node, int], homes: dict[Node, Home]) -> dict[Node, int]:
    """Keep to the order of the steps, except for the LOOK_AHEAD columns next to the panel.

    By the longest chain alone the updates of the last columns would wait to the end, and every
    worker would hold on to its copies of all panels.
    """
    steps: dict[Node, int] = {}
    for node, (_, column) in homes.items():
        sources = [steps[x] for x in node.inputs if x in steps and homes[x] != homes[node]]
        # An update belongs to its panel's step, and a panel to its own column's.
        made = any(x in steps for x in node.inputs)
        steps[node] = max(sources, default=column if made else 0)
    most, last = max(urgencies.values(), default=0) + 1, max(steps.values(), default=0)
    turns = {x: min(step, homes[x][1] - LOOK_AHEAD) for x, step in steps.items() if not x.small}
    return {x: own + most * (last - turns.get(x, -LOOK_AHEAD - 1)) for x, own in urgencies.items()}


def step_by_step(nodes: list[Node]) -> tuple[list[Node], dict[Node, list[Node]]]:
    """Order a group so that it keeps the residues of few panels at once.

    The updates keep their recorded order, and all else goes as soon as it can. Those by a block
    column, whose residues are large, also wait for those by the last. It returns the order, and
    the calls that each must wait for.
    """
    steps: dict[Any, list[Node]] = {}
    for node in nodes:
        if node.options.get("shared") and node.home and node.home[0] == FULL_HEIGHT:
            steps.setdefault(node.options["shared"], []).append(node)
    waits = {node: earlier for earlier, later in pairwise(steps.values()) for node in later}
    return sorted(nodes, key=lambda node: "shared" in node.options), waits


def stages(nodes: list[Node], homes: dict[Node, Home], side: int) -> dict[Node, int]:
    """Number the groups of ``side`` × ``side`` tiles from 1, down and then across.

    Taking the stages in turn makes a right-looking loop left-looking: one group stays in memory
    from its input to its last update, while the finished panels pass through.
    """
    down = max((row for row, _ in homes.values()), default=0) // side + 2
    found: dict[Node, int] = {}
    for node in nodes:
        row, column = homes.get(node, (0, -1))
        stage = column // side * down + row // side + 2 if column >= 0 else 0
        for source in node.inputs:
            if (earlier := found.get(source, 0)) > stage:
                stage = earlier
        found[node] = stage
    # What has no home, and needs nothing that has, waits for the first task that reads it.
    free = {node for node, stage in found.items() if not stage}
    for node in reversed(nodes):
        for source in node.inputs:
            if source in free:
                found[source] = min(found[source] or found[node], found[node])
    return {node: stage or 1 for node, stage in found.items()}


def last_updates(nodes: list[Node]) -> dict[Node, Node]:
    """For each panel, the update just before it. As one task they save the critical path a hop."""
    readers = Counter(source for node in nodes for source in node.inputs)
    lone = ((node, node.inputs[0]) for node in nodes if len(node.inputs) == 1)
    return {
        node: source
        for node, source in lone
        if readers[source] == 1 and source.key is None and node.flops() and source.flops()
    }


def inlined(nodes: list[Node], kept: set[Node], alone: bool) -> set[Node]:
    """The calls that need no task of their own. ``alone`` says that nothing is sent or spilled."""
    readers = Counter(source for node in nodes for source in node.inputs)

    def is_cheap(node: Node) -> bool:
        if node.traits and node.traits.free:
            return readers[node] == 1
        cheap = node.traits.inline if node.traits else node.small and node.function is getitem
        return alone and readers[node] <= 2 and cheap

    return {node for node in nodes if is_cheap(node) and node not in kept}


def screen_late(urgencies: dict[Node, int], inline: set[Node]) -> None:
    """A small task that loads a tile for itself frees nothing by going before the tile's update."""
    updates = {x: own for node, own in urgencies.items() if not node.small for x in node.inputs}
    for node in urgencies:
        if node.small and len(node.inputs) == 1 and node.inputs[0] in inline:
            urgencies[node] = updates.get(node.inputs[0], urgencies[node]) - 1


def relay(panel: Any) -> Any:
    return panel


def with_relays(nodes: list[Node], workers: int, round_all: bool) -> list[Node]:
    """Pass each panel round the workers, instead of sending it from its own to all at once.

    The worker with the next panel then gets it first, at the link's full rate. Unless
    ``round_all``, it is only trimmed, and all workers fetch that.
    """
    rings: dict[Node, list[Node]] = {}
    result: list[Node] = []

    def nearest(ref: Ref, column: int) -> Ref:
        source = ref.node
        trim = source.traits.trim if source.traits else None
        if not (trim and source.home and source.shape):
            return ref
        ring, distance = rings.setdefault(source, []), (column - source.home[1]) % workers
        start, distance = source.arguments[-1], distance if round_all else min(distance, 1)
        while len(ring) < distance:
            step = Node(relay, (Ref(ring[-1]),)) if ring else trim(Ref(source), start).node
            step.small, step.home = True, (FULL_HEIGHT, source.home[1] + len(ring))
            step.shape = source.shape[0] - start, source.shape[1]
            ring.append(step)
            result.append(step)
        return Ref(ring[distance - 1], ref.part) if distance else ref

    for node in nodes:
        if node.home and node.home[0] == FULL_HEIGHT:
            column = node.home[1]
            node.take(tuple(nearest(x, column) if type(x) is Ref else x for x in node.arguments))
        result.append(node)
    return result

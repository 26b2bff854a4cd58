"""Where and how soon each recorded call should run. ``nodes`` are always in the recorded order."""

from typing import Any

from mgsolve.flow.record import FULL_HEIGHT, Home, Node, Ref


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


def stages(nodes: list[Node], homes: dict[Node, Home], side: int) -> dict[Node, int]:
    """Number the groups of ``side`` × ``side`` tiles from 1, down and then across.

    Taking the stages in turn makes a right-looking loop left-looking: one group stays in memory
    from its input to its last update, while the finished panels pass through.
    """
    down = max((row for row, _ in homes.values()), default=0) // side + 2
    found: dict[Node, int] = {}
    for node in nodes:
        row, column = homes.get(node, (0, -1))
        own = column // side * down + row // side + 2 if column >= 0 else 0
        found[node] = max([own, *(found.get(x, 0) for x in node.inputs)])
    # What has no home, and needs nothing that has, waits for the first task that reads it.
    for node in reversed(nodes):
        for source in node.inputs:
            if source in found and source not in homes and not any(map(found.get, source.inputs)):
                found[source] = min(found[source] or found[node], found[node])
    return {node: stage or 1 for node, stage in found.items()}


def relay(panel: Any) -> Any:
    return panel


def with_relays(nodes: list[Node], workers: int) -> list[Node]:
    """Pass each block column round the workers, instead of sending it from its own to all at once.

    The worker with the next panel then gets it first, at the link's full rate.
    """
    rings: dict[Node, list[Node]] = {}
    result: list[Node] = []

    def nearest(ref: Ref, column: int) -> Ref:
        source = ref.node
        if not source.home or source.home[0] != FULL_HEIGHT or source.key is not None:
            return ref
        hops = (column - source.home[1]) % workers - 1
        if hops < 1:
            return ref
        ring = rings.setdefault(source, [source])
        while len(ring) <= hops:
            home = FULL_HEIGHT, source.home[1] + len(ring)
            ring.append(Node(relay, (Ref(ring[-1]),), small=True, home=home, shape=source.shape))
            result.append(ring[-1])
        return Ref(ring[hops], ref.part)

    for node in nodes:
        if node.home and node.home[0] == FULL_HEIGHT:
            column = node.home[1]
            node.take(tuple(nearest(x, column) if type(x) is Ref else x for x in node.arguments))
        result.append(node)
    return result

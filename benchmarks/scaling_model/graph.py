"""A factorization's real tasks, as the planner makes them for a cluster that need not exist."""

from dataclasses import dataclass, field
from unittest.mock import patch

import dask
import dask.array as da

from mgsolve.capacity import Capacity
from mgsolve.flow.tasks import TaskWriter
from mgsolve.plan.layout import Layout
from scheduler_plugins.keys import Place

_SMALL_BYTES = 1 << 16


@dataclass(eq=False)
class Step:
    key: tuple
    place: Place
    seconds: float
    nbytes: int
    inputs: list["Step"]
    kept: bool
    readers: list["Step"] = field(default_factory=list)


def planning_for(workers, memory=1 << 50):
    """By default memory is no limit, so that one GPU can be the measure of many."""
    capacity = Capacity(workers, 2, True, memory, int(0.8 * memory))
    return patch("mgsolve.plan.planner.capacity", lambda *_, **__: capacity)


def sources(node):
    """Its inputs, seen through the scalings, which have no tasks of their own."""
    for x in node.inputs:
        yield from sources(x) if x.traits and x.traits.free else [x]


def steps(factor, n, workers, kernel_times, tile="auto"):
    """The tasks, with each tile's input already at its home, and the tile size."""
    nodes = {}

    def remember(writer, *arguments, write=TaskWriter._write):
        write(writer, *arguments)
        nodes.update({key: node for node, key in writer._keys.items()})

    setting = dask.config.set({"mgsolve.tile-size": tile})
    # One GPU is the measure of many, so it gets their graph, with a task for each call.
    ungrouped = patch.object(Layout, "on_lone_worker", False)
    with planning_for(workers), setting, ungrouped, patch.object(TaskWriter, "_write", remember):
        f = factor(da.empty((n, n), chunks=n // 2))
    kept = set(f.__dask_keys__())
    made, tasks = {}, f.__dask_graph__().layers[f._store.layer.name]
    for key in sorted(nodes, key=lambda key: Place.of(key).serial):
        node = nodes[key]
        if node.shape is None and not any(x in made for x in sources(node)):
            continue  # It cuts up the input.
        inputs = [made[x] for x in sources(node) if x in made]
        shapes = [x.shape for x in (node, *node.inputs) if x.shape]
        start = next((x for x in node.arguments if isinstance(x, int)), 0)
        seconds = kernel_times(node.function.__name__, shapes, start) if shapes else 0
        nbytes = 8 * node.shape[0] * node.shape[1] if node.shape else _SMALL_BYTES
        if inputs and inputs[0].key not in tasks:  # That one is fused into this.
            seconds, inputs = seconds + inputs[0].seconds, inputs[0].inputs
        made[node] = Step(
            key, Place.of(key), seconds, nbytes, list(dict.fromkeys(inputs)), key in kept
        )
    found = [step for step in made.values() if step.key in tasks]
    for step in found:
        for source in step.inputs:
            source.readers.append(step)
    return found, f._layout.tile

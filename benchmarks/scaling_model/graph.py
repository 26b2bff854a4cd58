"""A factorization's real tasks, as the planner makes them for a cluster that need not exist."""

from dataclasses import dataclass, field
from unittest.mock import patch

import dask
import dask.array as da

import mgsolve as mg
from mgsolve.capacity import Capacity
from mgsolve.flow.tasks import TaskWriter, ancestry
from scheduler_plugins.keys import NOWHERE, Place

FACTORS = {"cholesky": mg.Cholesky, "lu": mg.LU, "qr": mg.QR}
_SMALL_BYTES = 1 << 16


@dataclass(eq=False)
class Step:
    """A task, with the seconds that its kernels take and the size of its result."""

    key: tuple
    place: Place
    seconds: float
    nbytes: int
    inputs: list["Step"]
    kept: bool
    calls: int = 1
    readers: list["Step"] = field(default_factory=list)


def planning_for(workers, memory=1 << 50):
    """By default memory is no limit, so that one GPU can be the measure of many."""
    capacity = Capacity(workers, 2, True, memory, int(0.8 * memory), compute_capability=(9, 0))
    return patch("mgsolve.plan.planner.capacity", lambda *_, **__: capacity)


def _seconds(node, kernel_times):
    shapes = [x.shape for x in (node, *node.inputs) if x.shape]
    start = next((x for x in node.arguments if isinstance(x, int)), 0)
    return kernel_times(node.function.__name__, shapes, start) if shapes else 0


def _bytes(node):
    return 8 * node.shape[0] * node.shape[1] if node.shape else _SMALL_BYTES


def steps(factor, n, workers, kernel_times, tile="auto"):
    """The tasks, with each tile's input already at its home, and the tile size.

    A lone worker's calls make one step, as if Dask cost it nothing.
    """
    calls, groups = [], []

    def all_calls(writer, refs, weight, write=TaskWriter.write):
        calls.extend(ancestry(refs))
        write(writer, refs, weight)

    def one_group(writer, group, results, *arguments, write=TaskWriter._write_group):
        write(writer, group, results, *arguments)
        groups.append((writer.tasks[writer.key(results[0])], group, results))

    watching = patch.multiple(TaskWriter, write=all_calls, _write_group=one_group)
    with planning_for(workers), dask.config.set({"mgsolve.tile-size": tile}), watching:
        f = factor(da.empty((n, n), chunks=n // 2))
    kept, made = set(f.__dask_keys__()), {}
    if f._layout.capacity.workers == 1:
        place, seconds = (
            Place(0, *NOWHERE, 0, 0, 0, 0, ""),
            sum(_seconds(x, kernel_times) for x in calls),
        )
        return [
            Step(place.key("all"), place, seconds, f._layout.peak_bytes, [], True)
        ], f._layout.tile
    for task, group, results in groups:
        inputs = [made[key] for key in task.dependencies if key in made]
        if inputs or group[-1].shape:  # Any other task cuts up the input.
            seconds, nbytes = (
                sum(_seconds(x, kernel_times) for x in group),
                sum(map(_bytes, results)),
            )
            inputs.sort(key=lambda x: x.place.serial)
            made[task.key] = Step(
                task.key, Place.of(task.key), seconds, nbytes, inputs, task.key in kept, len(group)
            )
            for source in inputs:
                source.readers.append(made[task.key])
    return list(made.values()), f._layout.tile

"""Graph layers, and Dask arrays made of them."""

from __future__ import annotations

import functools
import importlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
from dask.blockwise import BlockwiseDepDict, blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import List, Task, TaskRef
from dask.tokenize import tokenize

from mgsolve.backends.math_mode import MathMode
from mgsolve.flow.execute import execute, execute_in
from mgsolve.flow.record import Ref
from mgsolve.flow.retile import edges

Chunks = tuple[tuple[Any, ...], ...]

_FAN_IN = 16


def layer_name(label: str, *inputs: Any) -> str:
    return f"{label}-{tokenize(*inputs)}"


def blocks(chunks: Chunks) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(len(axis)) for axis in chunks))


@dataclass(frozen=True)
class Layer:
    """The layer ``name``, within a graph that holds all it depends on."""

    name: str
    graph: HighLevelGraph

    @classmethod
    def of(cls, array: da.Array) -> Layer:
        return cls(array.name, array.dask)

    @classmethod
    def on(cls, name: str, tasks: Mapping[Any, Any], *inputs: Layer) -> Layer:
        """``tasks`` on top of ``inputs``."""
        layers: dict[str, Any] = {}
        dependencies: dict[str, Any] = {}
        for source in inputs:
            layers |= source.graph.layers
            dependencies |= source.graph.dependencies
        layers[name] = tasks
        dependencies[name] = set().union(*(source._tops() for source in inputs))
        return cls(name, HighLevelGraph(layers, dependencies))

    def _tops(self) -> set[str]:
        """An array that somebody built from a plain dict need not have a layer of its name."""
        return {self.name} if self.name in self.graph.layers else set(self.graph.layers)

    def unfusable(self) -> Layer:
        """The same tasks, which Dask will not copy into each blockwise task that reads them."""
        fixed = MaterializedLayer(dict(self.graph.layers[self.name]))
        layers = {**self.graph.layers, self.name: fixed}
        return Layer(self.name, HighLevelGraph(layers, self.graph.dependencies))

    def array(self, chunks: Chunks, dtype: Any, gpu: bool = False) -> da.Array:
        require_task_graphs()
        xp = importlib.import_module("cupy" if gpu else "numpy")
        return da.Array(self.graph, self.name, chunks, meta=xp.empty((0,) * len(chunks), dtype))

    def chunk(self, index: tuple[int, ...]) -> Ref:
        return Ref.to((self.name, *index))


def require_task_graphs() -> None:
    if da.array_expr_enabled():
        raise NotImplementedError(
            "mgsolve builds task graphs, which Dask's array.query-planning mode does not take; set "
            "that option to False before importing dask.array."
        )


@dataclass(frozen=True)
class Operand:
    """An input of a chunkwise layer. Its last axes are labelled ``core``, its others are batch."""

    source: Layer | dict[tuple[int, ...], Any]
    numblocks: tuple[int, ...]
    core: str


def chunkwise(
    name: str,
    device: str,
    function: Callable[..., Any],
    options: dict[str, Any],
    core: str,
    *operands: Operand,
    mode: MathMode = MathMode.NATIVE,
) -> Layer:
    """One task for each chunk, in a form that Dask fuses with neighbouring blockwise layers."""

    def labels(batch_axes: int, core: str) -> tuple[str, ...]:
        return (*(f"batch{axis}" for axis in range(batch_axes, 0, -1)), *core)

    pairs: list[Any] = []
    numblocks = {}
    for x in operands:
        index = labels(len(x.numblocks) - len(x.core), x.core)
        if isinstance(x.source, Layer):
            pairs += x.source.name, index
            numblocks[x.source.name] = x.numblocks
        elif index:
            pairs += BlockwiseDepDict(x.source, x.numblocks), index
        else:
            pairs += x.source[()], None
    index = labels(max(len(x.numblocks) - len(x.core) for x in operands), core)
    run = functools.partial(execute_in, mode) if mode else execute
    task = functools.partial(run, device, function, options)
    layer = blockwise(task, name, index, *pairs, numblocks=numblocks)
    return Layer.on(name, layer, *(x.source for x in operands if isinstance(x.source, Layer)))


def known_origins(chunks: Chunks) -> dict[tuple[int, ...], tuple[int, ...]]:
    """The position of each chunk's first element."""
    starts = itertools.product(*(edges(axis)[:-1] for axis in chunks))
    return dict(zip(blocks(chunks), starts, strict=True))


def measured_origins(array: da.Array) -> Layer:
    """The same for unknown chunk sizes, as tasks that look at the chunks."""
    name, table = layer_name("origin", array.name), layer_name("origins", array.name)
    shape = layer_name("shape", array.name)
    tasks, axes = {}, []
    for axis, count in enumerate(array.numblocks):
        keys = []
        for i in range(count):
            index = (0,) * axis + (i,) + (0,) * (array.ndim - axis - 1)
            keys.append(key := (shape, axis, i))
            tasks[key] = Task(key, _length, TaskRef((array.name, *index)), axis)
        axes.append(List(*map(TaskRef, keys)))
    tasks[(table, 0, 0)] = Task((table, 0, 0), known_origins, List(*axes))
    each = {
        (name, *index): Task((name, *index), operator.getitem, TaskRef((table, 0, 0)), index)
        for index in blocks(array.chunks)
    }
    return Layer.on(name, each, Layer.on(table, tasks, Layer.of(array)))


def _length(chunk: Any, axis: int) -> int:
    return chunk.shape[axis]


def reduce_chunks(
    array: da.Array, leaf: Callable[[Any], Any], join: Callable[[int, Sequence[Any]], Any]
) -> da.Array:
    """Reduce the chunks to one object by a tree. ``join(axis, parts)`` takes a row of parts."""
    name = layer_name(leaf.__name__, array.name)
    tasks: dict[Any, Task] = {}

    def task(function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"partial-{name}", len(tasks))
        tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def reduce(index: tuple[int, ...]) -> TaskRef:
        axis = len(index)
        if axis == array.ndim:
            return task(leaf, TaskRef((array.name, *index)))
        parts = [reduce((*index, i)) for i in range(array.numblocks[axis])]
        while len(parts) > 1:
            parts = [task(join, axis, List(*group)) for group in _groups(parts)]
        return parts[0]

    root = tasks.pop(reduce(()).key)
    tasks[(name,)] = Task((name,), root.func, *root.args)
    return Layer.on(name, tasks, Layer.of(array)).array((), object)


def _groups(items: list[Any]) -> Iterable[list[Any]]:
    return (items[i : i + _FAN_IN] for i in range(0, len(items), _FAN_IN))

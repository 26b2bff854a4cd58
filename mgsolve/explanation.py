"""Say what a call would do, without computing anything."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dask.base import unpack_collections
from dask.highlevelgraph import HighLevelGraph
from dask.utils import format_bytes

from mgsolve import display
from mgsolve.plan.planner import watch
from mgsolve.plan.variants import Tiling
from mgsolve.runtime.homes import tile_map

_MAP, _MOST_PRINTED = "the worker of each tile", 24
_MEANINGS = {
    "batched": "one task for each chunk of whole matrices",
    "blocked": "cut into tiles, which are factored step by step",
    "tree": "blocks of rows, then a reduction tree",
    "steered": "one task decides, as the numbers come in, what is done next with the tiles",
    "single": "gathered on one worker, and solved there as one task",
}


@dataclass(frozen=True, repr=False)
class Plan:
    """What the planner chose for one call.

    ``strategy`` is "batched", "blocked", "tree", "single" or "steered". ``tile_size`` is a tile's
    width, for the tree a block's height, and None where matrices stay whole. ``task_count`` leaves
    out the tasks of Dask inputs and those that a steering task submits, and is taken before Dask
    fuses any. ``peak_bytes`` estimates what one of the ``workers`` holds beyond the input while
    making a factor to keep. ``workers`` is 1 where one GPU finishes sooner than all of them.
    ``emulation`` says whether large products will run on the int8 tensor cores.
    """

    strategy: str
    tile_size: int | None
    task_count: int
    peak_bytes: int
    workers: int
    device: str
    _homes: dict[tuple[int, int], int] = field(default_factory=dict, compare=False)
    _spared: int = field(default=0, compare=False)
    emulation: bool = field(default=False, kw_only=True)

    def __repr__(self) -> str:
        text, (down, across) = display.text_table(self._rows()), self._grid
        if self.workers == 1 or not 0 < max(down, across) <= _MOST_PRINTED:
            return text
        tiles = ([self._homes.get((i, j), "") for j in range(across)] for i in range(down))
        return f"{text}\n{_MAP}:\n{display.text_table(tiles)}"

    def _repr_html_(self) -> str:
        colours = display.COLOURS
        cells = {
            tile: (colours[worker % len(colours)], str(worker), f"tile {tile}: worker {worker}")
            for tile, worker in self._homes.items()
        }
        picture = (_MAP, display.grid(self._grid, cells, flat=self._grid[0] == 1)) if cells else ()
        return display.card("Plan", display.table(self._rows()), *picture)

    @property
    def _grid(self) -> tuple[int, int]:
        last = max(self._homes, default=(-1, -1))
        return last[0] + 1, last[1] + 1

    def _rows(self) -> list[tuple[str, str]]:
        alone = f" of {self._spared + 1}, which finishes sooner alone" * bool(self._spared)
        return [
            ("strategy", f"{self.strategy}: {_MEANINGS[self.strategy]}"),
            ("tile size", f"{self.tile_size:,}" if self.tile_size else "whole matrices"),
            ("tasks", f"{self.task_count:,}"),
            ("peak per worker", format_bytes(self.peak_bytes)),
            ("workers", f"{self.workers}{alone} ({self.device})"),
            ("products", "emulated in int8, where as accurate" if self.emulation else "native"),
        ]


def explain(operation: Callable[..., Any], *args: Any, **kwargs: Any) -> Plan:
    """Say what a call would do, without computing anything.

    Parameters
    ----------
    operation : a factor class or a function of mgsolve
    *args, **kwargs
        The arguments of the call.

    Returns
    -------
    plan : Plan
        It has the ``strategy``, ``tile_size``, ``task_count``, ``peak_bytes``, ``workers``,
        ``device`` and ``emulation`` that were chosen, and prints as a table.

    Raises
    ------
    TypeError
        If ``operation`` factors nothing, or its matrix has an unknown number of rows.
    ValueError
        If the call itself would be refused.

    Examples
    --------
    >>> mg.explain(mg.LU, da.ones((1000, 4, 4), chunks=(250, 4, 4))).strategy
    'batched'
    """
    with watch() as layouts:
        result = operation(*args, **kwargs) if callable(operation) else None
    if not layouts:
        raise TypeError(
            f"{operation!r} factors nothing; pass a factor class or a function of mgsolve, and "
            "then its arguments, as in explain(mg.LU, a). If the number of rows is unknown, call "
            "a.compute_chunk_sizes() first."
        )
    layout, given = layouts[0], _layers((args, kwargs))
    height = layout.height if layout.storage.tiling is Tiling.ROWS else None
    return Plan(
        strategy=layout.variant.name,
        tile_size=layout.columns[1] if layout.blocked else height,
        task_count=sum(len(layer) for name, layer in _layers(result).items() if name not in given),
        peak_bytes=layout.grouped_peak_bytes,
        workers=layout.capacity.workers,
        device="gpu" if layout.capacity.gpu else "cpu",
        emulation=bool(layout.mode),
        _homes=tile_map(layout),
        _spared=layout.spared,
    )


def _layers(values: Any) -> dict[str, Any]:
    collections, _ = unpack_collections(values)
    graphs = (collection.__dask_graph__() for collection in collections)
    layered = (graph.layers for graph in graphs if isinstance(graph, HighLevelGraph))
    return {name: layer for layers in layered for name, layer in layers.items()}

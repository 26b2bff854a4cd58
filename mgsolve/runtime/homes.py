"""Which worker the placement plugin gives each tile."""

from mgsolve.plan.layout import Layout
from scheduler_plugins.keys import FULL_HEIGHT, Place


def tile_map(layout: Layout) -> dict[tuple[int, int], int]:
    """For the first matrix of the batch. It is empty where Dask chooses."""
    if not layout.blocked or layout.storage.read_only:
        return {}
    down, workers = len(layout.rows) - 1, layout.capacity.workers
    return {
        (i, j): Place(0, i if down > 1 else FULL_HEIGHT, j, 0, 0, 0, 0, "").worker(workers)
        for j in range(layout.across)
        for i in range(down)
        if layout.storage.structure.stores(i, j)
    }

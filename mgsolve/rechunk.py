"""Give the tiles of a result other chunks, with one task for each new chunk.

Dask's own ``rechunk`` takes two or three tasks for each, and on a GPU it turns column-major tiles
into row-major ones with a slow kernel.
"""

import itertools
from functools import partial
from typing import Any

import dask.array as da
from dask.highlevelgraph import MaterializedLayer
from dask.task_spec import Alias, Task, TaskRef

from mgsolve.backends.protocol import Array, on_gpu
from mgsolve.flow.arrays import Chunks, Layer, blocks, layer_name
from mgsolve.flow.execute import execute
from mgsolve.flow.retile import edges, overlaps
from mgsolve.kernels.tiles import Span, load


class _Rechunked(MaterializedLayer):
    """It knows the name and the chunks of its source, so that a second rechunk can skip it."""

    source: tuple[str, Chunks]


def of_matrices(array: da.Array, chunks: Chunks, alone: bool) -> da.Array:
    """A floating-point ``array`` in ``chunks``, which differ only along the last two axes.

    Those have known sizes, and no empty chunk. Unless one worker is ``alone``, a piece that is
    joined to others is first cut out where it lies, so that the rest of its chunk is not sent.
    """
    top = array.dask.layers.get(array.name)
    source, old = top.source if isinstance(top, _Rechunked) else (array.name, array.chunks)
    name, tasks = layer_name("rechunk", source, chunks, alone), dict[Any, Any]()
    rows, columns = (
        [list(overlaps(edges(before), *span)) for span in itertools.pairwise(edges(after))]
        for before, after in zip(old[-2:], chunks[-2:], strict=True)
    )
    for *batch, i, j in blocks(chunks):
        key: Any = (name, *batch, i, j)
        pairs, keys, cuts = list(itertools.product(rows[i], columns[j])), [], []
        for down, across in pairs:
            own: Any = (source, *batch, down.part, across.part)
            cut = (*down.in_part, *across.in_part)
            whole = cut == (0, old[-2][down.part], 0, old[-1][across.part])
            if not (whole or alone or len(pairs) == 1):
                piece, span = (f"piece-{name}", len(tasks)), _from_zero(cut)
                tasks[piece] = Task(piece, partial(_join, [cut], [span]), TaskRef(own))
                own, cut = piece, span
            keys.append(own)
            cuts.append(cut)
        if len(pairs) == 1 and whole:
            tasks[key] = Alias(key, own)
        else:
            spans = [(*down.in_range, *across.in_range) for down, across in pairs]
            tasks[key] = Task(key, partial(_join, cuts, spans), *map(TaskRef, keys))
    layer = _Rechunked(tasks)
    layer.source = source, old
    found = Layer.on(name, layer, Layer(source, array.dask))
    return found.array(chunks, array.dtype, on_gpu(array._meta))


def inlined(array: da.Array, index: tuple[int, ...]) -> Any:
    """A chunk as the argument of its only reader, who then does any rechunking that it needs."""
    key, top = (array.name, *index), array.dask.layers.get(array.name)
    return top[key] if isinstance(top, _Rechunked) else TaskRef(key)


def _from_zero(span: Span) -> Span:
    top, bottom, left, right = span
    return 0, bottom - top, 0, right - left


def _join(cuts: list[Span], spans: list[Span], *chunks: Array) -> Array:
    """Copy the part ``cuts[k]`` of each chunk to ``spans[k]``, in the first chunk's layout."""
    pieces = [x[..., a:b, c:d] for x, (a, b, c, d) in zip(chunks, cuts, strict=True)]
    if row_major := chunks[0].flags.c_contiguous:  # A tile is column-major, so load the transpose.
        pieces, spans = [x.swapaxes(-1, -2) for x in pieces], [x[2:] + x[:2] for x in spans]
    options = {"spans": spans, "shape": spans[-1][1::2], "dtype": chunks[0].dtype}
    tile = execute("gpu" if on_gpu(chunks[0]) else "cpu", load, options, *pieces)
    return tile.swapaxes(-1, -2) if row_major else tile

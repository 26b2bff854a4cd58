"""The graphs of ``matmul``."""

import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from mgsolve import methods, operands, settings
from mgsolve.algorithms import matmul
from mgsolve.backends import backend_of, move
from mgsolve.backends.math_mode import math_mode
from mgsolve.backends.protocol import Array
from mgsolve.flow.arrays import Chunks, Layer, Operand, blocks, chunkwise, layer_name
from mgsolve.flow.record import kernel
from mgsolve.flow.retile import Source, sizes
from mgsolve.flow.tasks import TaskWriter
from mgsolve.flow.tiles import Edges, Tiles
from mgsolve.kernels.tiles import checked, load
from mgsolve.plan import limits
from mgsolve.plan.products import ProductLayout, plan_product


def product(a: da.Array, b: da.Array, dtype: np.dtype) -> da.Array:
    """a b, for matrices or stacks whose shapes agree."""
    batch, gpu = _common_batch(a, b), operands.holds_cupy(a) or operands.holds_cupy(b)
    empty = 0 in (*a.shape[-2:], *b.shape[-2:])
    whole = empty or (not settings.tile_size() and a.numblocks[-2:] + b.numblocks[-2:] == (1,) * 4)
    variant = methods.PRODUCT[0 if whole else 1]
    layout = plan_product(variant, batch, a.chunks[-2:], b.chunks[-2:], dtype)
    a, b = (_aligned(x, layout.batch, whole) for x in (a, b))
    layer = _of_stacks(a, b, layout, gpu) if whole else _of_tiles(a, b, layout, gpu)
    return layer.array((*layout.batch, sizes(layout.rows), sizes(layout.columns)), dtype, gpu)


def _common_batch(a: da.Array, b: da.Array) -> Chunks:
    """Along each batch axis, the chunks of the operand that has more of them."""
    count = max(a.ndim, b.ndim)
    ours, theirs = (((1,),) * (count - x.ndim) + x.chunks[:-2] for x in (a, b))
    pairs = list(zip(ours, theirs, strict=True))
    if any(
        (1,) not in pair and math.isnan(sum(pair[0])) and len({*map(len, pair)}) > 1
        for pair in pairs
    ):
        raise ValueError(
            "a and b have different numbers of chunks of unknown size along a batch axis; call "
            ".compute_chunk_sizes() on both."
        )
    return tuple(max(pair, key=lambda axis: (axis != (1,), len(axis))) for pair in pairs)


def _aligned(x: da.Array, batch: Chunks, whole: bool) -> da.Array:
    """``x`` in the product's batch chunks, except along the axes over which it is broadcast."""
    pairs = zip(x.chunks[:-2], batch[len(batch) + 2 - x.ndim :], strict=True)
    core = [(size,) for size in x.shape[-2:]] if whole else x.chunks[-2:]
    return operands.rechunked(x, (*(own if own == (1,) else axis for own, axis in pairs), *core))


def _of_stacks(a: da.Array, b: da.Array, layout: ProductLayout, gpu: bool) -> Layer:
    options = {"shapes": (a.shape[-2:], b.shape[-2:]), "dtype": layout.dtype, "gpu": gpu}
    name = layer_name("matmul", a.name, b.name, layout.device, layout.mode.value, options)
    # A layer that is broadcast must not be copied into each task that reads it.
    given = (
        Operand(layer if x.npartitions == layout.blocks else layer.unfusable(), x.numblocks, "ij")
        for x, layer in ((a, Layer.of(a)), (b, Layer.of(b)))
    )
    return chunkwise(name, layout.device, _multiply, options, "ij", *given, mode=layout.mode)


def _multiply(*chunks: Array, shapes: Any, dtype: np.dtype, gpu: bool) -> Array:
    pairs = zip(chunks, shapes, strict=True)
    a, b = (backend_of(x).cast(checked(x, shape, dtype), dtype) for x, shape in pairs)
    return move(matmul.of_stacks(a, b), gpu)


def _of_tiles(a: da.Array, b: da.Array, layout: ProductLayout, gpu: bool) -> Layer:
    grids = (layout.rows, layout.inner), (layout.inner, layout.columns)
    sources = [Source(x, *grid) for x, grid in zip((a, b), grids, strict=True)]
    limits.admit(layout, layout.factor_tasks + layout.blocks * sum(x.cut_count for x in sources))
    schedule, mode = layout.schedule, layout.mode
    plan = grids, layout.pairs, layout.dtype, schedule, mode.value, gpu
    name = layer_name("matmul", a.name, b.name, plan)
    # Tiles of the result that share the residues of a row must be made by one task.
    together = bool(mode and schedule.grouping)
    writer = TaskWriter(name, schedule)
    first = TaskWriter(layer_name("product", name), schedule, job=name) if together else writer
    for index in blocks(layout.batch):
        A, B = map(partial(_load, index, layout), (a, b), sources, grids)
        with math_mode(mode):
            C = matmul.of_tiles(A, B, layout.pairs, placed=not layout.thin)
        if together:
            first.write(C.values.values(), layout.weight(index))
            C.values = {position: first.stored(x) for position, x in C.values.items()}
        chunks = {(*index, *position): _deliver(x, gpu) for position, x in C.values.items()}
        writer.write_chunks(chunks, layout.weight(index))
    limits.warn_of_slow_links(layout)
    inputs = [Layer.of(a), Layer.of(b)]
    return Layer.on(
        name, writer.tasks, *([Layer.on(first.name, first.tasks, *inputs)] if together else inputs)
    )


def _load(
    index: tuple[int, ...],
    layout: ProductLayout,
    x: da.Array,
    source: Source,
    grid: tuple[Edges, Edges],
) -> Tiles:
    """An operand's tiles for one block of the batch. A chunk that is a tile is used as it is."""
    pairs = zip(index[len(index) + 2 - x.ndim :], x.numblocks[:-2], strict=True)
    own, X = tuple(i * (count > 1) for i, count in pairs), Tiles(*grid, layout.dtype)
    X.placed = not layout.thin
    for i, j in X.positions():
        pieces, spans = source.pieces(own, i, j)
        ready = source.is_chunk(pieces, X.dtype)
        X[i, j] = (
            pieces[0] if ready else load(*pieces, spans=spans, shape=X.shape(i, j), dtype=X.dtype)
        )
    return X


@kernel(free=True)
def _deliver(tile: Array, gpu: bool) -> Array:
    return move(tile, gpu)

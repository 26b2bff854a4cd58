"""Broadcast right-hand sides against a factor without repeating the factor.

Batch axes along which only the right-hand sides vary are folded into their columns, so that one
factor meets a stack of them in one call.
"""

import math
from typing import Any

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels.tiles import load


def fold(b: Array, batch: tuple[int, ...], paired: tuple[int, ...] = ()) -> Array:
    """``b`` with the factor's batch shape. The axes ``paired``, counted from the end, agree."""
    if any(b.shape[:-2][axis] != batch[axis] for axis in paired):
        raise ValueError(
            f"A chunk of a holds {batch} matrices, but that of b {b.shape[:-2]}; call "
            ".compute_chunk_sizes() on both, so that they can be aligned."
        )
    if b.shape[:-2] == batch:
        return b
    shape, order, width = _folding(b.shape, batch)
    columns = backend_of(b).xp.broadcast_to(b, shape).transpose(order)
    return columns.reshape(*batch, width, b.shape[-2]).swapaxes(-1, -2)


def unfold(x: Array, b_shape: tuple[int, ...]) -> Array:
    """Undo ``fold`` on the solution ``x``."""
    if x.shape == b_shape:
        return x
    shape, order, _ = _folding(b_shape, x.shape[:-2])
    columns = x.swapaxes(-1, -2).reshape([shape[axis] for axis in order])
    return columns.transpose([order.index(axis) for axis in range(len(order))])


def _folding(b: tuple[int, ...], batch: tuple[int, ...]) -> tuple[tuple[int, ...], list[int], int]:
    """b broadcast: its shape, its axes as (factor's, own, columns, rows), and folded width."""
    common = np.broadcast_shapes(b[:-2], batch)
    padded = (1,) * (len(common) - len(batch)) + batch
    shared = [axis for axis, size in enumerate(padded) if size != 1]
    own = [axis for axis, size in enumerate(padded) if size == 1]
    width = math.prod(common[axis] for axis in own) * b[-1]
    return (*common, *b[-2:]), [*shared, *own, len(common) + 1, len(common)], width


@kernel()
def load_rhs(info: Array, *pieces: Array, paired: tuple[int, ...], **tile: Any) -> Array:
    """One tile of right-hand sides, folded for the factor to which ``info`` belongs."""
    return fold(load(*pieces, **tile), info.shape, paired)


@kernel(small=True)
def batch_shape(piece: Array) -> tuple[int, ...]:
    return piece.shape[:-2]

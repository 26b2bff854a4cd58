"""The tasks that regress each column of a chunk of b by itself.

Their operands are chunks as users hold them, and each of their results is (..., k, rows).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.kernels import regression
from mgsolve.kernels.broadcast import fold, unfold
from mgsolve.kernels.regression import Named
from mgsolve.kernels.status import shifted
from mgsolve.kernels.triangles import Triangles, merge, triangles

Block = tuple[Array, ...]
"""The fields of the Triangles of some rows, as a plain tuple, with (..., k) for the problems."""


def whole(*chunks: Array, output: Any, rcond: float, **how: Any) -> Named:
    """A ``Fit`` or the "singular values", from a, b and perhaps weights that have all the rows."""
    if output == "singular values":
        return _by_column(regression.all_singular_values, *chunks, **how)
    return _by_column(regression.fit, *chunks, output=output, rcond=rcond, **how)


def reduce_rows(top: int, *chunks: Array, **how: Any) -> Block:
    """Reduce the rows from ``top`` on that these chunks hold."""

    def reduce(a: Array, b: Array, *weights: Array, **options: Any) -> Named:
        found = triangles(a, b, *weights, **options)
        fields = found._replace(info=shifted(found.info, top))._asdict()
        shapes = {name: (len(b), b.shape[-1], math.prod(x.shape[1:])) for name, x in fields.items()}
        return {name: x.reshape(shapes[name]).swapaxes(1, 2) for name, x in fields.items()}

    return tuple(_by_column(reduce, *chunks, **how).values())


def merge_blocks(*blocks: Block) -> Block:
    merged = merge([_flat(block) for block in blocks])
    return tuple(x.reshape(like.shape) for x, like in zip(merged, blocks[0], strict=True))


def from_block(block: Block, *, output: Any, rcond: float) -> Named:
    """What ``whole`` gives, from the block of all the rows."""
    found, batch = _flat(block), block[0].shape[:-1]
    if output == "singular values":
        results = regression.singular_values(found)
    else:
        results = regression.solve(found, rcond, output)
    return {name: x.reshape(*batch, x.shape[1]) for name, x in results.items()}


def _flat(block: Block) -> Triangles:
    r, exponents, counts, info = block
    order = math.isqrt(r.shape[-1])
    return Triangles(
        r.reshape(-1, order, order), exponents.reshape(-1, 2), counts.ravel(), info.ravel()
    )


def _by_column(
    routine: Callable[..., Named],
    a: Array,
    b: Array,
    *weights: Array,
    paired: tuple[int, ...],
    **options: Any,
) -> Named:
    """Call ``routine`` with one batch axis. Where a is broadcast, b's batch becomes its columns."""
    backend, batch = backend_of(b), a.shape[:-2]

    def flat(x: Array) -> Array:
        return x.reshape(math.prod(batch), *x.shape[-2:])

    a, b, *rest = (x if x.dtype.char in "fdFD" else x.astype(np.float64) for x in (a, b, *weights))
    sides = (fold(backend.xp.broadcast_to(x, b.shape), batch, paired) for x in (b, *rest))
    results = routine(flat(a), *map(flat, sides), **options)
    for name, x in results.items():
        shape = *b.shape[:-2], x.shape[1], b.shape[-1]
        results[name] = unfold(x.reshape(*batch, *x.shape[1:]), shape).swapaxes(-1, -2)
    return results

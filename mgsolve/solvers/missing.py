"""Least squares with missing values, for a design that is wide or has many columns.

Each right-hand side gets its own copy of the design, and the stack of those goes to the SVD.
"""

import math
from functools import partial
from itertools import zip_longest

import dask.array as da

from mgsolve import operands, settings
from mgsolve.flow.budget import admit_tasks
from mgsolve.flow.execute import execute
from mgsolve.kernels.minimum_norm import drop_rows
from mgsolve.plan.grids import split

# The most entries of a design matrix that is kept whole, and of a chunk of the stack of its copies.
_WHOLE_DESIGN = 1 << 22
_CHUNK = 1 << 24
_TASKS_PER_CHUNK = 10  # of that stack, to cut b, drop the rows, factor, solve and read the results


def each_column_alone(a: da.Array, b: da.Array) -> tuple[da.Array, da.Array]:
    """The stacks (..., k, m, n) and (..., k, m, 1), with zeros in each column's missing rows.

    A row of zeros changes neither the solution nor the singular values that are not zero.
    """
    m, n = a.shape[-2:]
    core = ((m,), (n,)) if m * n <= _WHOLE_DESIGN else a.chunks[-2:]
    a = operands.rechunked(a, (*a.chunks[:-2], *core))[..., None, :, :]
    b = operands.transposed(b)[..., None]
    room = _CHUNK // max(math.prod(map(max, core)), 1)
    batches = [split(x.chunks[:-2], room) for x in (a, b)]
    by_axis = zip_longest(*(batch[::-1] for batch in batches), fillvalue=())
    chunks = math.prod(max(map(len, pair)) for pair in by_axis) * math.prod(map(len, core))
    admit_tasks(_TASKS_PER_CHUNK * chunks, "Pass fewer right-hand sides at a time")
    a, b = (
        operands.rechunked(x, (*batch, core[0], x.chunks[-1]))
        for x, batch in zip((a, b), batches, strict=True)
    )
    task = partial(execute, settings.device(), drop_rows, {})
    meta = (b if operands.holds_cupy(b) else a)._meta.real

    def dropped(x: da.Array) -> da.Array:
        axes = tuple(range(max(x.ndim, b.ndim)))
        pairs = x, axes[-x.ndim :], b, axes[-b.ndim :]
        return da.blockwise(task, axes, *pairs, meta=meta, dtype=x.dtype, token="drop_rows")

    return dropped(a), dropped(b)

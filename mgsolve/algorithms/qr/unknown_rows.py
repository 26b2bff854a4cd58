"""The steps of a TSQR whose blocks may have any number of rows, even none.

Each step keeps the first n rows that it is given, and replaces the others by their R. The root so
has the matrix's own first n rows, and gives the signs that LAPACK would. A step is one kernel for a
leaf and for a merge alike.
"""

import itertools
from typing import Any

import numpy as np

from mgsolve.algorithms.qr import lstsq
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels import drivers
from mgsolve.kernels.cuts import pad, rows, stack
from mgsolve.kernels.householder import geqrf, larfb, upper
from mgsolve.kernels.status import no_failures
from mgsolve.kernels.tiles import checked, load

Step = tuple[Array, Array, tuple[int, ...]]
"""The panel and the T of a step, or None twice, and how many rows each of its inputs had."""

Counted = tuple[lstsq.Problem, int]
"""A compressed least-squares problem, and how many rows it stands for."""


@kernel(outputs=2)
def reduce(*blocks: Array, n: int, dtype: np.dtype) -> tuple[Step, Array]:
    """The step, and at most 2 n rows that have the same R as the ``blocks`` together."""
    x, counts = _joined(blocks, n, dtype), tuple(map(len, blocks))
    backend, info = backend_of(x), no_failures(x)
    if len(x) <= 2 * n:
        return (None, None, counts), backend.copy(x, dtype)
    scales = backend.scale_into_range(work := backend.copy(x[n:], dtype, info=info))
    panel, _, t = geqrf(work, 0)
    r = upper(panel, 0, n)
    backend.rescale(r, scales, -1)
    backend.blank(r, info)
    return (panel, t, counts), stack(backend.copy(x[:n], dtype), r)


@kernel()
def reduce_only(*blocks: Array, n: int, dtype: np.dtype) -> Array:
    """The rows of ``reduce`` alone, where Q is not wanted."""
    return reduce(*blocks, n=n, dtype=dtype)[1]


@kernel()
def factor(x: Array, *, svd: bool) -> tuple[Array, ...]:
    """Q, R and info, or U, S, Vᴴ and info, of the rows that reach the root."""
    require_tall(*x.shape)
    return (drivers.svd if svd else drivers.qr)(x, dtype=x.dtype)


@kernel()
def expand(step: Step, parts: tuple[Array, ...], place: int) -> tuple[Array, ...]:
    """Undo a step on ``parts[place]``, and give each of its inputs the rows that are its own."""
    (panel, t, counts), c = step, parts[place]
    if panel is not None:
        n = panel.shape[-1]
        c = stack(c[:n], larfb(pad(c[n:], 0, len(panel)), panel, t, 0, "N"))
    if len(counts) == 1:
        return (c,)
    edges = itertools.accumulate(counts, initial=0)
    return tuple(rows(c, top, bottom) for top, bottom in itertools.pairwise(edges))


@kernel(small=True)
def item(results: tuple[Array, ...], place: int) -> Array:
    return results[place]


@kernel()
def compress_rows(a: Array, b: Array, *, n: int, k: int, dtype: np.dtype) -> Counted:
    """Compress one chunk of each. Rows of zeros, which change no answer, fill up a short one."""
    m = same_rows(a, b)
    spans = (0, m, 0, n), (0, m, n, n + k)
    if m > n:
        return lstsq.compress_rows(a, b, n=n, spans=spans, shape=(m, n + k), dtype=dtype), m
    ab = pad(load(a, b, spans=spans, shape=(m, n + k), dtype=dtype), 0, n + 1)
    return lstsq.compress_group((ab, None), n=n), m


@kernel()
def compress_group(*parts: Counted, n: int) -> Counted:
    problems, counts = zip(*parts, strict=True)
    return lstsq.compress_group(*problems, n=n), sum(counts)


@kernel()
def fit(*parts: Counted, n: int, cutoff: Any, vector: bool) -> tuple[Array, ...]:
    """``lstsq.fit``, with the rcond that ``cutoff`` gives for the matrix's shape."""
    problems, counts = zip(*parts, strict=True)
    require_tall(m := sum(counts), n)
    return lstsq.fit(*problems, n=n, rcond=cutoff((m, n)), vector=vector)


def same_rows(*chunks: Array) -> int:
    """The number of rows in these chunks, which belong together."""
    if len(counts := set(map(len, chunks))) > 1:
        raise ValueError(
            f"Chunks that belong together have {min(counts):,} and {max(counts):,} rows; filter or "
            "partition all operands in the same way, or take them from one DataFrame."
        )
    return counts.pop()


def require_tall(m: int, n: int) -> None:
    if m < n:
        raise ValueError(
            f"a turns out to have only {m:,} rows for its {n:,} columns, which changes the shapes "
            "of the results; call a.compute_chunk_sizes() first."
        )


def _joined(blocks: tuple[Array, ...], n: int, dtype: np.dtype) -> Array:
    for x in blocks:
        checked(x, (len(x), n), dtype)
    return blocks[0] if len(blocks) == 1 else stack(*blocks)

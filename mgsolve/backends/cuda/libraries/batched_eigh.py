"""cuSOLVER's batched eigh, with ``safeguard``'s checks in one launch before it and one after."""

from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary import casts
from mgsolve.backends.cuda.libraries import routines, safeguard
from mgsolve.backends.cuda.runtime.bindings import DATA_TYPE, call, cublas, cusolverDn
from mgsolve.backends.cuda.runtime.launch import block_size, launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array

# Its workspace grows with the batch, to hundreds of gigabytes, but each call also has a fixed cost
# of milliseconds. So a slice may take this share of the GPU's memory.
_MEMORY_SHARE = 1 / 16


def solve(
    resources: Resources, a: Array, *, dtype: np.dtype, vectors: bool = True
) -> tuple[Array, ...] | None:
    """Return w, V and info, or None if the matrices are too few or too large for the routine."""
    n, batch = a.shape[-1], a.shape[:-2]
    fits = _shared_bytes(n, dtype) + 1024 <= resources.device.shared_memory_per_block
    if not (fits and routines.is_batch(a.size // n**2, n * n)):
        return None
    flat = casts.cast(a, dtype).reshape(-1, n, n)
    w, v, info, failures = _attempt(resources, flat, vectors, again=False)
    if failures:
        doubtful = cupy.flatnonzero(info > 0)
        better = _attempt(resources, flat[doubtful], vectors, again=True)
        w[doubtful], v[doubtful], info[doubtful], _ = better
    v = v.reshape(batch + v.shape[1:]).swapaxes(-1, -2)
    return w.reshape(*batch, n), v, info.reshape(batch)


def _attempt(resources: Resources, a: Array, vectors: bool, again: bool) -> tuple[Any, ...]:
    """Solve once, and return w, the transpose of V, info, and whether any code is positive."""
    (count, n, _), temporary, device = a.shape, resources.scratch.array, resources.device
    v, w = cupy.empty(a.shape, a.dtype), cupy.empty((count, n), a.dtype.char.lower())
    info, found = cupy.empty(count, np.int32), temporary("found", (2,), np.int32)
    images = temporary("images", (count, n, safeguard.PROBES), a.dtype)
    notes = temporary("notes", (count, 2), np.float64)
    threads = min(-(-n // device.warp_size) * device.warp_size, block_size(device))
    options = {"items": count, "per_block": 1, "threads": threads, "PROBES": safeguard.PROBES}
    options["shared"] = _shared_bytes(n, a.dtype)
    arguments: Any = v, images, notes, Stack(a), count, n, again
    launch(device, "libraries/probes.prepare", a.dtype, *arguments, **options)
    found.fill(0)
    _xsyev_batched(resources, v, w, info, vectors, clean=again)
    limit = safeguard.FAIL if again else safeguard.RETRY
    arguments = v if vectors else None, w, info, found, images, notes, count, n, limit
    launch(device, "libraries/probes.judge", a.dtype, *arguments, **options)
    failures, disorder = found.tolist()
    v = v if vectors else cupy.empty((count, 0, 0), a.dtype)
    if disorder:  # It can leave a cluster out of order.
        mixed = cupy.flatnonzero((w[:, 1:] < w[:, :-1]).any(-1))
        order = w[mixed].argsort(-1)
        w[mixed] = w[mixed[:, None], order]
        if vectors:
            v[mixed] = v[mixed[:, None], order]
    return w, v, info, failures


def _xsyev_batched(
    resources: Resources, v: Array, w: Array, info: Array, vectors: bool, clean: bool
) -> None:
    """Overwrite ``v`` with its eigenvectors and ``w`` with the values, a slice at a time.

    cuSOLVER 11.7.1 gives wrong vectors unless its workspace is ``clean``.
    """
    (count, n), kind, real = w.shape, DATA_TYPE[v.dtype.char], DATA_TYPE[w.dtype.char]
    head = (
        resources.cusolver,
        resources.cusolver_params,
        int(vectors),
        cublas.FillMode.LOWER,
        n,
        kind,
    )

    def operands(i: int) -> tuple[Any, ...]:
        return *head, v.data.ptr + i * v.strides[0], n, real, w.data.ptr + i * w.strides[0], kind

    def sizes(length: int) -> tuple[int, int]:
        return call(cusolverDn.xsyev_batched_buffer_size, *operands(0), length)

    # The query itself can overflow, so it is made for a small batch first.
    sample, room = min(count, 16), _MEMORY_SHARE * resources.device.total_memory
    most = min(routines.MAX_BATCH, (1 << 26) // n**2, int(room * sample / sizes(sample)[0]) or 1)
    length = -(-count // -(-count // most))
    for i in range(0, count, length):
        own = min(length, count - i)
        with routines.workspace(resources, *sizes(own)) as work:
            if clean:
                cupy.cuda.runtime.memsetAsync(work[0], 0, work[1], resources.stream.ptr)
            call(cusolverDn.xsyev_batched, *operands(i), *work, info.data.ptr + 4 * i, own)


def _shared_bytes(n: int, dtype: np.dtype) -> int:
    """Count the bytes of shared memory that the probes X and Vᴴ X take."""
    return (n + 1) * safeguard.PROBES * (np.finfo(dtype).dtype.itemsize + dtype.itemsize)

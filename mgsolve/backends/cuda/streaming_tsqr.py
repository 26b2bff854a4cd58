"""Reduce a very tall least-squares problem to a triangle for each block of threads, in one pass."""

import cupy

from mgsolve.backends.cuda.auxiliary.sums import column_sums
from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two

# The streaming kernel has a thread for each column, which keeps this much of it in registers.
_COLUMN_BYTES = 384
_RESIDENT_THREADS = 512  # on one multiprocessor, with that many registers each
_WIDEST = 256
_FEWEST_BLOCKS = 16  # With fewer, geqrf is as fast.


def streaming_tsqr(device: Device, ab: Array, n: int) -> Array:
    """Return [A B] in fewer rows if that is quick, where A is the first n columns of ``ab``.

    The result has the same solutions and residuals, and its A the same singular values.
    """
    m, width = ab.shape
    threads = -(-width // device.warp_size) * device.warp_size
    blocks = min(device.multiprocessor_count * (_RESIDENT_THREADS // threads), m // (8 * n + 8))
    if width > _WIDEST or blocks < _FEWEST_BLOCKS:
        return ab
    ab = cupy.asfortranarray(ab)
    scale = power_of_two(cupy, column_sums(device, ab), ab.dtype)
    out = cupy.zeros((blocks, n + 1, width), ab.dtype)
    launch(
        *(
            device,
            "streaming_tsqr.streaming_tsqr",
            ab.dtype,
            Stack(out),
            Stack(ab),
            scale,
            m,
            n,
            width,
        ),
        items=blocks,
        per_block=1,
        threads=threads,
        HEIGHT=min(_COLUMN_BYTES // ab.itemsize, 64),
    )
    out /= scale
    return out.reshape(-1, width)

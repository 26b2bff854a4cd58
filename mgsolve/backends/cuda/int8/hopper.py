"""Launch our own int8 product, which serves GPUs of compute capability 9.0."""

import numpy as np

from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.emulation.engine import Array, Block
from mgsolve.backends.emulation.moduli import System

_THREADS = 288
_SHARED_BYTES = (4 * 48 + 2) << 10  # four stages, their barriers, and room to align them
_ANY_DTYPE = np.dtype(np.float64)
# A block works through about this many columns, and then makes way for more urgent kernels.
_BLOCK_WORK = 16384


def multiply(device: Device, numbers: System, a: Block, b: Block, out: Array) -> None:
    """Write the residues of b aᵀ to the bytes ``out``, which are padded as the operands are."""
    (n, m), k = out.shape[-2:], a.residues.shape[-1]
    operands = (
        word
        for x in (a, b)
        for word in (x.residues, x.residues.strides[1], x.conjugated * len(numbers.moduli))
    )
    jobs, at_once = numbers.planes * (m // 256) * (n // 256), device.multiprocessor_count // 2
    waves = -(-jobs // (at_once * max(_BLOCK_WORK // k, 1)))
    launch(
        device,
        "int8/hopper.multiply",
        _ANY_DTYPE,
        *(out, *operands, m, n, k, *numbers.moduli * numbers.signs),
        items=2 * min(waves * at_once, jobs),
        per_block=1,
        threads=_THREADS,
        shared=_SHARED_BYTES,
        PLANES=numbers.planes,
    )

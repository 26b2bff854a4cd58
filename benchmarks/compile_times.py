"""The time to compile each fused kernel in the table for Hopper, with no cache. It needs no GPU.

python -m benchmarks.compile_times
"""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mgsolve.backends.cuda.fused import choices
from mgsolve.backends.cuda.runtime import compiler

CAPABILITY, SHARED_BYTES = (9, 0), 227 << 10


def kernels():
    """Each row's largest size, with several right-hand sides, which takes longest."""
    for (routine, dtype), rows in choices.table().items():
        for n, shape in rows.items():
            constants = choices.constants(shape, n, n, SHARED_BYTES)
            constants |= {"WIDTH": choices.width(n, n), "LEFT_SIDE": False}
            others = [name for name, base in choices.BUILT_ON.items() if base == routine]
            for template in (routine, *others) if shape.team else ():
                own = {"VECTORS": True} if template in ("qr", "eigh", "hegv", "svd") else {}
                # mgsolve takes pinv in double precision only, and polar up to n = 64.
                single = template.startswith("pinv") and dtype in ("float32", "complex64")
                if not (single or (template == "polar" and n > 64)):
                    code = compiler.source(f"fused/{template}", np.dtype(dtype), constants | own)
                    yield (template, dtype, n), code


def seconds(code):
    start = time.perf_counter()
    compiler.cubin(code, CAPABILITY)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    codes = dict(kernels())
    with (
        tempfile.TemporaryDirectory() as cache,
        ThreadPoolExecutor(parser.parse_args().threads) as pool,
    ):
        os.environ["CUPY_CACHE_DIR"] = cache
        times = dict(zip(codes, pool.map(seconds, codes.values()), strict=True))
    slowest = max(times, key=times.get)
    print(
        f"{len(times)} kernels: median {statistics.median(times.values()):.1f} s, and at most "
        f"{times[slowest]:.1f} s, for {slowest}"
    )


if __name__ == "__main__":
    main()

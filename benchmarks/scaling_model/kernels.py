"""Measure the steps of the blocked factorizations on one GPU, and give their times at any size.

python -m benchmarks.scaling_model.kernels
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np

import mgsolve as mg
from mgsolve.flow.execute import execute
from mgsolve.kernels import blas, columns, cuts, diagonal, householder, status

MEASURED = Path(__file__).with_name("kernels.json")
SIDES = 2048, 3072, 4096, 6144, 8192, 12288
WIDTHS = 1024, 1536, 2048, 3072, 4096, 6144
HEIGHTS = 32768, 131072
_SUSTAINED = 0.15  # seconds


def seconds(function, *arguments, **options):
    """Of one call among several that a task queues, for long enough that the card's clock drops."""

    def timed(count):
        def calls():
            for _ in range(count):
                function(*arguments, **options)

        start = time.perf_counter()
        execute("gpu", calls, {})
        return (time.perf_counter() - start) / count

    timed(1)
    return timed(math.ceil(_SUSTAINED / timed(1)))


def measure():
    import cupy

    def tile(m, n):
        return cupy.random.default_rng(0).standard_normal((n, m)).T

    times = {name: {} for name in ("potrf", "trsm_below", "herk", "gemm")}
    for n in SIDES:
        a = cupy.asfortranarray(tile(n, n) + 2 * n * cupy.eye(n))
        lower, diag_inverses, _ = execute("gpu", diagonal.potrf, {"last": False}, a, 0)
        below = execute("gpu", blas.trsm_below, {}, a, lower, diag_inverses)
        times["potrf"][n] = seconds(diagonal.potrf, a, 0, last=False)
        times["trsm_below"][n] = seconds(blas.trsm_below, a, lower, diag_inverses)
        times["herk"][n] = seconds(blas.herk, a, below)
        times["gemm"][n] = seconds(blas.gemm, a, below, below, transb="C")
    copy = 2 * a.nbytes / seconds(cuts.rows, a, 0, n)
    sums = a.nbytes / seconds(status.column_sums, a)
    for width in WIDTHS:
        # A step's time is linear in the column's height and in that of the part below the diagonal.
        points = [(HEIGHTS[0], width), *((m, m) for m in HEIGHTS)]
        found = {}
        for m, below in points:
            a, start = tile(m, width), m - below
            lu, _, order, diag_inverses, _ = execute(
                "gpu", columns.getrf, {"last": False}, a, start
            )
            qr, _, blocks = execute("gpu", householder.geqrf, {}, a, start)
            for function, *arguments in [
                (columns.getrf, a, start, False),
                (columns.eliminate, a, lu, order, start, diag_inverses),
                (householder.geqrf, a, start),
                (householder.larfb, a, qr, blocks, start, "C"),
            ]:
                found.setdefault(function.__name__, []).append(seconds(function, *arguments))
            del a, lu, qr, arguments
        cupy.get_default_memory_pool().free_all_blocks()
        for name, samples in found.items():
            times.setdefault(name, {})[width] = samples
    gpu = mg.Context.current().device.name
    return {"gpu": gpu, "copy bytes/s": copy, "sums bytes/s": sums, "seconds": times}


class KernelTimes:
    """Seconds that a task has the GPU to itself, in float64."""

    def __init__(self, path=MEASURED):
        self.measured = json.loads(path.read_text("utf-8"))

    def __call__(self, kernel, shapes, start):
        """``shapes`` are those of its result and then of its tile inputs."""
        rows, width = shapes[0]
        if kernel in ("load", "from_diagonal"):
            return 16 * rows * width / self.measured["copy bytes/s"]
        if kernel == "screen":
            return 8 * rows * width / self.measured["sums bytes/s"]
        table = self.measured["seconds"].get(kernel)
        if table is None:
            return 0
        if kernel in ("potrf", "trsm_below", "herk", "gemm"):
            side = (rows * width * shapes[-1][1]) ** (1 / 3)
            return _between({int(n): x for n, x in table.items()}, side, 3)
        at_height = {int(w): _column(int(w), x, rows, rows - start) for w, x in table.items()}
        return _between(at_height, (width * shapes[-1][1]) ** 0.5, 2)


def _column(width, samples, height, below):
    last, low, high = samples
    each_below = (low - last) / (HEIGHTS[0] - width)
    each_row = max((high - low) / (HEIGHTS[1] - HEIGHTS[0]) - each_below, 0)
    each_below = (high - low) / (HEIGHTS[1] - HEIGHTS[0]) - each_row
    return max(low + each_below * (below - HEIGHTS[0]) + each_row * (height - HEIGHTS[0]), last / 4)


def _between(table, size, power):
    """Straight on logarithmic axes, and beyond the table in proportion to the flops."""
    sizes = sorted(table)
    inside = np.clip(size, sizes[0], sizes[-1])
    logarithm = np.interp(np.log(inside), np.log(sizes), np.log([table[x] for x in sizes]))
    return float(np.exp(logarithm) * (size / inside) ** power)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=MEASURED)
    parser.parse_args().output.write_text(json.dumps(measure(), indent=1) + "\n")

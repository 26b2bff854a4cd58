"""Time the fused kernels in several shapes, and the other ways, and write the table of the best.

python -m benchmarks.tune --output mgsolve/backends/cuda/fused/choices.csv
"""

import argparse
import functools
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import mgsolve as mg
from benchmarks.stack_cases import ROUTINES, batch, check, operands
from mgsolve.backends import select
from mgsolve.backends.cuda.fused import choices
from mgsolve.backends.cuda.fused.choices import Shape
from mgsolve.backends.cuda.runtime import compiler

DTYPES = "float32", "float64", "complex64", "complex128"
LIBRARY = Shape(0, 0, 0)
SHARED_BYTES = 220_000  # about what a block can have on the GPUs that the table is for


def candidates(routine, dtype, n):
    """The shapes that have a chance, and that compile in a few seconds."""
    words = np.dtype(dtype).itemsize // 4
    full = 1 << (n - 1).bit_length() if n <= 32 else -(-n // 32) * 32
    divisors = (2, 4) if n <= 8 else (1, 2, 4) if n <= 16 else (1, 2)
    teams = [x for x in (full // by for by in divisors) if 1 < x <= 32 or x % 32 == 0 < x]
    shapes = [Shape(1, 128 if n <= 4 else 32, n)] if n * n * words <= 144 and n <= 8 else []
    for team in teams:
        threads, rows = max(team, 64) if team != 32 or n <= 32 else 32, -(-n // team)
        if routine in ("cholesky", "solve", "det"):
            widths = {min(n, x) for x in ((8, 16, 32) if rows == 1 else (8, 16))}
            if routine != "cholesky":  # Wider panels take more than five seconds to compile.
                most = 16 if "complex" in dtype else 32
                widths = {x for x in widths if rows * x <= most and (x < 32 or n <= 32)}
            shapes += [Shape(team, threads, x) for x in sorted(widths) if rows * x * words <= 64]
        elif routine in ("eigh", "svd"):
            blocks = [max(team, 32)] + [128] * (team <= 32 and n <= 32 and rows <= 2 and n > 4)
            shapes += [Shape(team, x, n if n <= 6 else 4 if n <= 32 else 8) for x in blocks]
        else:
            unrolled = n <= 8 or (routine == "qr" and n * words <= 32 and n <= 16)
            shapes += [Shape(team, threads, n if unrolled else 4 if n <= 32 else 8)]
    if routine == "det" and 6 <= n <= 40:  # Few threads, each with many rows, are often best.
        for team, width in itertools.product((2, 4, 8, 16, 32), (n, -(-n // 4) * 2, 4)):
            rows = -(-n // team)
            if (team < n or n >= 24) and rows <= 5 and rows * width * words <= 128:
                shapes += [Shape(team, x, width) for x in (32, 64, 128)]
    if routine == "solve" and n == 8:
        shapes += [Shape(2, 32, 8), Shape(2, 128, 8), Shape(2, 64, 4)] * (words <= 2)
    if 4 * words * n * n * (1 + (routine == "svd")) > SHARED_BYTES:
        residents = (2, 4) if routine == "svd" else (1, 2, 4) if full <= 128 else (1, 2)
        return [x._replace(resident=k) for x in shapes if x.team == full for k in residents]
    return list(dict.fromkeys(shapes))


def build(routine, dtype, n, shape, capability, shared_bytes):
    own = {"WIDTH": 1} if routine in ("solve", "substitute") else {}
    own |= {"VECTORS": True} if routine in ("qr", "eigh", "svd") else {}
    constants = choices.constants(shape, n, n, shared_bytes) | own
    compiler.cubin(compiler.source(f"fused/{routine}", np.dtype(dtype), constants), capability)


def substitute(lower, b):
    from mgsolve.algorithms.cholesky import CholeskyFactors
    from mgsolve.algorithms.dispatch import solve_cholesky
    from mgsolve.flow.tiles import Tiles

    factor, backend = CholeskyFactors(Tiles.whole(lower), None, None), select("gpu")
    return *backend.run(lambda: solve_cholesky(factor, [b]), wait=False), None


def det(a):
    return select("gpu").fused("det", a, dtype=a.dtype, logarithm=True)


def nanoseconds(routine, given, shape):
    import cupy

    from mgsolve.backends.cuda.fused import teams

    rows, n = choices.table()[routine, given[0].dtype.name], given[0].shape[-1]
    # The smaller rows stay, because the blocked algorithms use those kernels.
    choices.table()[routine, given[0].dtype.name] = {k: x for k, x in rows.items() if k < n} | {
        n: shape
    }
    teams.load.cache_clear()
    call = functools.partial(
        getattr(mg.local, routine, det if routine == "det" else substitute), *given
    )
    few = [x[: max(64, 2**12 // n)] for x in given]
    if not check(routine, few, call.func(*few)[:-1]) < 1:
        raise SystemExit(f"{routine} is wrong for {given[0].shape} {given[0].dtype} in {shape}")
    # Of two calls in a row, the second finds its memory ready and hides the host's share.
    times, marks = [], [cupy.cuda.Event() for _ in range(2)]
    while len(times) < 3 and sum(times) < 5:
        for mark in marks:
            call()
            mark.record()
        marks[1].synchronize()
        times.append(cupy.cuda.get_elapsed_time(*marks))
    return 1e6 * min(times) / len(given[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routines", nargs="+", default=[*ROUTINES, "substitute", "det"])
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--sizes", type=int, nargs="+", help="by default, those of the table")
    parser.add_argument("--output", type=Path, help="the old table, with the rows measured here")
    options = parser.parse_args()
    device, table = mg.Context.current().device, choices.table()
    chosen = {key: dict(rows) for key, rows in table.items()}
    cells = [
        (routine, dtype, n)
        for routine, dtype in itertools.product(options.routines, options.dtypes)
        for n in options.sizes or sorted(table[routine, dtype])
    ]
    target = device.compute_capability, device.shared_memory_per_block_optin
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [(*cell, shape, *target) for cell in cells for shape in candidates(*cell)]
        list(pool.map(lambda job: build(*job), jobs))
    print(f"{device.name}: ns for each matrix, by team/threads/blocking/resident")
    for routine, dtype, n in cells:
        # The smallest need a longer batch, or the call would take as long as the kernel.
        given = operands(routine, max(batch(n), 2**26 // n**2 * (n <= 8)), n, dtype)
        # The libraries take a stack's SVDs one by one, for milliseconds each.
        shapes = candidates(routine, dtype, n) + [LIBRARY] * (n > 32 and routine != "svd")
        times = {shape: nanoseconds(routine, given, shape) for shape in shapes}
        ranked = sorted(times, key=times.get)
        chosen[routine, dtype][n] = ranked[0]
        listed = ("{}/{}/{}/{} {:.3g}".format(*shape, times[shape]) for shape in ranked)
        print(routine, dtype, n, ", ".join(listed), flush=True)
    if options.output:
        rows = [(*key, n, *x[n]) for key, x in chosen.items() for n in sorted(x)]
        lines = (
            ",".join(map(str, row)) for row in [("routine", "dtype", "n", *Shape._fields), *rows]
        )
        options.output.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

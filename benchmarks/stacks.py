"""mg.local on stacks of small matrices, beside CuPy, PyTorch and JAX, in ns for each matrix.

python -m benchmarks.stacks
"""

import argparse
import functools
import itertools
import statistics
import sys
import time

import cupy
import numpy as np

import mgsolve as mg
from benchmarks.stack_cases import ROUTINES, batch, check, operands

HEADLINE = 3, 8, 16, 32, 64, 128
BETWEEN = 5, 12, 24, 48
_LONG = 0.02  # seconds
_MOST_EIGH = 2**16  # The peers ask for half a megabyte of workspace for each matrix.
_THIN = {"full_matrices": False}


def seconds(call, finish=None):
    """The time of one call in a queue of them, as the median of several queues."""
    once = queue(call, 1, finish)
    if once > _LONG:
        return once
    length, repeats = min(int(0.01 / once) + 1, 50), 9 if once < 5e-4 else 3
    return statistics.median(queue(call, length, finish) for _ in range(repeats))


def queue(call, length, finish):
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    for _ in range(length - 1):
        call()
    results = call()
    if finish:
        finish(results)
    cupy.cuda.Device().synchronize()
    return (time.perf_counter() - start) / length


def with_cupy():
    """A peer's routines, its way to take a CuPy array, and its way to wait for a result."""
    routines = {name: getattr(cupy.linalg, name) for name in ROUTINES}
    return routines | {"svd": functools.partial(cupy.linalg.svd, **_THIN)}, cupy.asarray, None


def with_torch():
    import torch

    def take(x):
        torch.cuda.empty_cache()
        return torch.from_dlpack(x)

    routines = {
        "cholesky": lambda a: torch.linalg.cholesky_ex(a)[0],
        "solve": lambda a, b: torch.linalg.solve_ex(a, b)[0],
        "qr": torch.linalg.qr,
        "eigh": torch.linalg.eigh,
        "svd": functools.partial(torch.linalg.svd, **_THIN),
    }
    return routines, take, None


def with_jax():
    import jax

    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
    jax.config.update("jax_enable_x64", True)
    routines = {
        "cholesky": lambda a: jax.lax.linalg.cholesky(a, symmetrize_input=False),
        "solve": jax.numpy.linalg.solve,
        "qr": lambda a: jax.lax.linalg.qr(a, **_THIN),
        "eigh": lambda a: jax.lax.linalg.eigh(a, symmetrize_input=False)[::-1],
        "svd": lambda a: jax.lax.linalg.svd(a, **_THIN),
    }
    jitted = {name: jax.jit(routine) for name, routine in routines.items()}
    return jitted, jax.dlpack.from_dlpack, jax.block_until_ready


# JAX comes last, because it keeps the memory that it takes.
PEERS = {"CuPy": with_cupy, "PyTorch": with_torch, "JAX": with_jax}


def as_cupy(results):
    results = results if isinstance(results, tuple | list) else [results]
    return [cupy.from_dlpack(getattr(x, "resolve_conj", lambda x=x: x)()) for x in results]


def time_peer(calls, take, finish, routine, given):
    """Nanoseconds for each matrix, and the error, on a growing part of the batch.

    It stops growing where the peer is slow and more matrices no longer help.
    """
    total, n = given[0].shape[:2]
    if routine == "eigh":
        total = min(total, _MOST_EIGH)
    count, best, error = min(max(2**13 // n**2, 2), 64), np.inf, np.nan
    while True:
        part = [x[:count] for x in given]
        run = functools.partial(calls[routine], *map(take, part))
        try:
            error = check(routine, part, as_cupy(run()))
            took = seconds(run, finish) if count == total else queue(run, 1, finish)
        except (MemoryError, RuntimeError):
            if count < 4:
                raise
            total = count = count // 4  # Its workspace does not fit.
            continue
        looping = took > _LONG and 1e9 * took / count > 0.8 * best
        best = min(best, 1e9 * took / count)
        if count == total or looping:
            return best, error
        count = total if took * total / count < 0.4 else min(8 * count, total)


def time_ours(routine, given):
    """Nanoseconds for each matrix, and the seconds of the first call."""
    call = functools.partial(getattr(mg.local, routine), *given)
    start = time.perf_counter()
    *results, info = call()
    cupy.cuda.Device().synchronize()
    first = time.perf_counter() - start
    if info.any() or not check(routine, given, results) < 1:
        raise SystemExit(f"mg.local.{routine} is wrong for {given[0].shape} {given[0].dtype}")
    moved = sum(x.nbytes for x in (*given, *results, info))
    del results
    return 1e9 * seconds(call) / len(info), first, moved / len(info)


def copy_rate():
    """Bytes read and written in a nanosecond."""
    source, target = cupy.random.random(2**27), cupy.empty(2**27)
    return 2e-9 * source.nbytes / seconds(lambda: cupy.copyto(target, source))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routines", nargs="+", default=ROUTINES, choices=ROUTINES)
    parser.add_argument("--dtypes", nargs="+", default=["float64", "float32", "complex128"])
    parser.add_argument("--sizes", type=int, nargs="+", help="by default, those of the manual")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    options = parser.parse_args()
    cells = [
        (dtype, routine, n)
        for dtype, routine in itertools.product(options.dtypes, options.routines)
        for n in options.sizes or sorted((*HEADLINE, 256, *BETWEEN * (dtype == "float64")))
    ]

    def measure(name, timer):
        """It takes minutes, so each time is shown as it comes."""
        for dtype, routine, n in cells:
            cupy.get_default_memory_pool().free_all_blocks()
            found = timer(routine, operands(routine, batch(n), n, dtype))
            print(name, dtype, routine, n, f"{found[0]:.4g} ns", file=sys.stderr, flush=True)
            yield found

    rate, theirs = copy_rate(), {}
    print(f"{mg.Context.current().device.name}, copying at {rate / 1e3:.2f} TB/s", flush=True)
    ours = list(measure("mgsolve", time_ours))
    for name in options.peers:
        theirs[name] = list(measure(name, functools.partial(time_peer, *PEERS[name]())))
    report(cells, ours, theirs, rate)


def report(cells, ours, theirs, rate):
    print("`copy` is our share of the copy's rate. A peer marked ! misses LAPACK's limit.")
    columns = "dtype", "routine", "n", "first s", "copy", "mgsolve", *theirs, "ratio"
    print(*(f"{x:>10}" for x in columns))
    ratios = {}
    for cell, (each, first, moved), *peers in zip(cells, ours, *theirs.values(), strict=True):
        ratio = min((x for x, _ in peers), default=np.nan) / each
        ratios.setdefault(cell[0], {})[cell[1:]] = ratio
        row = *cell, f"{first:.1f}", f"{moved / each / rate:.0%}", f"{each:.4g}"
        row += *(f"{x:.4g}{'' if error < 1 else '!'}" for x, error in peers), f"{ratio:.2f}"
        print(*(f"{x:>10}" for x in row))
    for dtype, own in ratios.items() if theirs else ():
        headline = [x for (_, n), x in own.items() if n in HEADLINE] or [np.nan]
        print(
            f"{dtype}: geometric mean {np.exp(np.log(headline).mean()):.1f} at n in {HEADLINE}; "
            f"least {min(own.values()):.2f}, at {min(own, key=own.get)}"
        )


if __name__ == "__main__":
    main()

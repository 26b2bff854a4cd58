"""eig, expm, sqrtm and logm beside their peers: on stacks, and with --large on one matrix.

python -m benchmarks.functions
python -m benchmarks.functions --large 4096 8192
"""

import argparse
import functools

import cupy
import dask
import dask.array as da
import torch

import mgsolve as mg
from benchmarks import everyday_stacks
from benchmarks.stack_cases import batch, operands
from benchmarks.stacks import queue, seconds

SIZES = 3, 5, 8, 12, 16, 24, 32, 64
_LOOPED = 16  # matrices for PyTorch's eig, which takes them one at a time


def relative(found, wanted):
    return float(abs(found - wanted).max() / abs(wanted).max())


def each(call, count, finish=None):
    """Nanoseconds for each matrix, and the seconds of the first call."""
    first = queue(call, 1, finish)
    return 1e9 * seconds(call, finish) / count, first


def stacks(n, with_jax):
    (a, _), count = operands("solve", batch(n), n, "float64"), batch(n)
    tensor, symmetric = torch.from_dlpack(a), a + a.swapaxes(1, 2)
    (eig, compiled), (expm, _) = (
        each(lambda f=f: f(a), count) for f in (mg.local.eig, mg.local.expm)
    )
    w, v, info = mg.local.eig(a)
    assert not info.any()
    assert relative(a[-64:] @ v[-64:], v[-64:] * w[-64:, None]) < 1e-13
    eigh = each(lambda: mg.local.eigh(symmetric), count)[0]
    looped = each(lambda: torch.linalg.eig(tensor[:_LOOPED]), _LOOPED)[0]
    peers = [each(lambda: torch.linalg.matrix_exp(tensor), count)[0]]
    if with_jax:
        import jax

        jax.config.update("jax_enable_x64", True)
        call = functools.partial(jax.jit(jax.scipy.linalg.expm), jax.dlpack.from_dlpack(a))
        peers.append(each(call, count, jax.block_until_ready)[0])
    x = mg.local.expm(a)[0]
    assert relative(x[:64], cupy.from_dlpack(torch.linalg.matrix_exp(tensor[:64]))) < 1e-12
    lazy = everyday_stacks.resident(mg.local.expm(a / n**0.5)[0])
    roots = [
        each(lambda f=f: f(lazy, errors="nan").persist(), count)[0] for f in (mg.sqrtm, mg.logm)
    ]
    print(
        f"n = {n}: eig {eig:.3g} ns, {looped / eig:,.0f}x PyTorch, {eig / eigh:.1f} times eigh, "
        f"first call {compiled:.1f} s; expm {expm:.3g} ns, {min(peers) / expm:.1f}x the better of "
        f"{[round(x) for x in peers]}; sqrtm {roots[0]:.3g} ns; logm {roots[1]:.3g} ns",
        flush=True,
    )


def large(n, jobs):
    """One matrix in chunks, whose eigenvalues fill the unit disc."""
    a = cupy.random.default_rng(n).standard_normal((n, n)) / n**0.5
    lazy, tensor = da.from_array(a, 4096, name=False).persist(), torch.from_dlpack(a)
    exponential = mg.expm(lazy).persist()
    calls = {
        "eig": (lambda: dask.persist(*mg.eig(lazy)), lambda: torch.linalg.eig(tensor)),
        "expm": (lambda: mg.expm(lazy).persist(), lambda: torch.linalg.matrix_exp(tensor)),
        "sqrtm": (lambda: mg.sqrtm(exponential).persist(), None),
        "logm": (lambda: mg.logm(exponential).persist(), None),
    }
    for job in jobs:
        times = [f"{everyday_stacks.seconds(call, 1):.3f} s" for call in calls[job] if call]
        print(f"{job}, n = {n}: {' against PyTorch at '.join(times)}", flush=True)
    if "logm" in jobs:
        assert relative(mg.logm(exponential).compute(), a) < 1e-9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=SIZES)
    parser.add_argument("--without-jax", action="store_true")
    parser.add_argument("--large", type=int, nargs="+", default=[])
    parser.add_argument("--jobs", nargs="+", default=["eig", "expm", "sqrtm", "logm"])
    options = parser.parse_args()
    dask.config.set(scheduler="synchronous")
    print(f"{mg.Context.current().device.name}, float64")
    for n in () if options.large else options.sizes:
        stacks(n, not options.without_jax)
    for n in options.large:
        large(n, options.jobs)


if __name__ == "__main__":
    main()

"""Many small regressions through the public functions, beside the normal equations in PyTorch.

python -m benchmarks.regression
"""

import argparse

import cupy
import dask
import numpy as np
import torch

import mgsolve as mg
from benchmarks.everyday_stacks import free_memory, resident, seconds

GAPPY = (40, 4, 2**23), (120, 6, 2**21), (365, 8, 2**20), (200, 14, 2**19), (20_000, 5, 2**13)
STACKS = (40, 4, 2**21), (365, 8, 2**18), (100, 20, 2**17)


def masked_normal_equations(a, b):
    """The quickest way: each column's Gram matrix is one row of a product with the mask."""
    (m, n), seen = a.shape, ~b.isnan()
    outer = (a[:, :, None] * a[:, None, :]).reshape(m, n * n)
    grams = (seen.to(a.dtype).T @ outer).reshape(-1, n, n)
    return torch.linalg.solve_ex(grams, (b.nan_to_num().T @ a)[..., None])[0]


def normal_equations(a, b):
    return torch.linalg.solve_ex(a.mT @ a, a.mT @ b)[0]


def require(found, a, b):
    """Check the solution for one column."""
    a, b = a.get(), b.get()
    if not np.allclose(found.get(), np.linalg.lstsq(a[~np.isnan(b)], b[~np.isnan(b)])[0]):
        raise SystemExit(f"The solution is wrong for a design of {a.shape}")


def gappy(m, n, k, time_first):
    """The times of lstsq, of regress with weights and standard errors, and of the peer."""
    rng, shape = cupy.random.default_rng(0), (m, k) if time_first else (k, m)
    a, b, weights = rng.standard_normal((m, n)), rng.standard_normal(shape), rng.random(shape) + 0.5
    b[rng.random(shape, np.float32) < 1 / 6] = np.nan
    design, *lazy = map(resident, (a, b, weights))
    y, w = (x if time_first else x[..., None].persist() for x in lazy)
    b, x = b if time_first else b.T, mg.lstsq(design, y, nan_policy="omit").x.compute()
    require(x[:, -1] if time_first else x[-1, :, 0], a, b[:, -1])
    tensors = torch.from_dlpack(a), torch.from_dlpack(b)
    return (
        seconds(lambda: mg.lstsq(design, y, nan_policy="omit").x.persist()),
        seconds(lambda: dask.persist(*mg.regress(design, y, weights=w)[:2])),
        seconds(lambda: masked_normal_equations(*tensors)),
    )


def stack(m, n, count):
    """The same where each problem has a design of its own, and no gaps."""
    rng = cupy.random.default_rng(0)
    a, b = rng.standard_normal((count, m, n)), rng.standard_normal((count, m, 1))
    design, y, w = map(resident, (a, b, rng.random(b.shape) + 0.5))
    require(mg.lstsq(design, y).x.compute()[-1, :, 0], a[-1], b[-1, :, 0])
    tensors = torch.from_dlpack(a), torch.from_dlpack(b)
    return (
        seconds(lambda: mg.lstsq(design, y).x.persist()),
        seconds(lambda: dask.persist(*mg.regress(design, y, weights=w)[:2])),
        seconds(lambda: normal_equations(*tensors)),
    )


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    dask.config.set(scheduler="synchronous")
    print(
        f"{mg.Context.current().device.name}: ms of lstsq, of regress and of the normal equations"
    )
    jobs = [
        (f"one design, time {'first' if first else 'last'}", gappy, size, (first,))
        for size in GAPPY
        for first in (True, False)
    ]
    for name, job, (m, n, count), rest in [
        *jobs,
        *(("a design each", stack, x, ()) for x in STACKS),
    ]:
        times = job(m, n, count, *rest)
        print(f"{name}, {m} × {n}, {count:,}:", *(f"{1e3 * x:.1f}" for x in times), flush=True)
        free_memory()


if __name__ == "__main__":
    main()

"""What it costs to change, protect, save and load a factor, through Dask on one worker.

python -m benchmarks.kept_factors --folder /somewhere/with/room
"""

import argparse
import tempfile

import dask.array as da
import numpy as np

import mgsolve as mg
from benchmarks.blocked import matrix
from benchmarks.common import median_time, one_worker, resident, settle, timed


def changes(client, n, rows=256, rank=16):
    whole = resident(matrix("cholesky", n + rows))
    a, cross, corner = (resident(x) for x in (whole[:n, :n], whole[:n, n:], whole[n:, n:]))
    del whole
    v = resident(cross[:, :rank] / 100)
    again, f = median_time(client, (a, cross, corner, v), lambda: mg.Cholesky(a))
    keep = a, f, cross, corner, v
    calls = {
        f"{rows} more rows": lambda: f.extend(cross, corner),
        f"rank {rank}": lambda: f.update(v),
    }
    for name, call in calls.items():
        seconds, changed = median_time(client, keep, call)
        changed.check()
        del changed
        print(f"n = {n}, {name}: {seconds:.3f} s, to factor {again:.3f} s", flush=True)
    return f


def definite_stack(blank, n):
    """One matrix in a thousand is singular, and a little indefinite."""
    import cupy

    x = cupy.random.default_rng(0).standard_normal((len(blank), n, n))
    a = x @ x.swapaxes(1, 2) + cupy.eye(n)
    a[::1000] = cupy.ones((n, n)) - 1e-11 * cupy.eye(n)
    return a


def jitter(client, n):
    import cupy

    count = 2**29 // n**2
    blank = da.empty((count, 1, 1), chunks=(count // 2, 1, 1), dtype=bool)
    a = resident(
        blank.map_blocks(definite_stack, n, chunks=(count // 2, n, n), meta=cupy.empty((0, 0, 0)))
    )
    plain = median_time(client, a, lambda: mg.Cholesky(a), repeats=9)[0]
    tried, f = median_time(client, a, lambda: mg.Cholesky(a, jitter="auto"), repeats=9)
    f.check()
    print(
        f"{count:,} of {n} × {n}: {1e3 * plain:.1f} ms, with jitter {1e3 * tried:.1f}", flush=True
    )


def storing(f, folder):
    """The peer writes as many bytes from the GPU, uncompressed, and reads them back to it."""
    import cupy

    n = f.shape[0]
    same = resident(matrix("lu", n, 4096)[: n // 2 + 2048])
    mg.Cholesky(np.eye(2)).save(f"{folder}/first")  # The worker imports Zarr for this one.
    saving = timed(lambda: f.save(f"{folder}/factor"))[0]
    to_host = same.map_blocks(cupy.asnumpy, meta=np.empty((0, 0)))
    writing = timed(lambda: to_host.to_zarr(f"{folder}/array", compressors=None))[0]
    loading = timed(lambda: resident(mg.load(f"{folder}/factor")))[0]
    reading = timed(
        lambda: resident(da.from_zarr(f"{folder}/array").map_blocks(cupy.asarray, meta=same._meta))
    )[0]
    print(
        f"{same.nbytes / 1e9:.1f} GB: save {saving:.2f} s, to_zarr {writing:.2f} s; "
        f"load {loading:.2f} s, from_zarr {reading:.2f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=32768)
    parser.add_argument("--folder")
    options = parser.parse_args()
    with one_worker() as client, tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for n in 8, 64:
            jitter(client, n)
            settle(client, [])
        storing(changes(client, options.n), folder)


if __name__ == "__main__":
    main()

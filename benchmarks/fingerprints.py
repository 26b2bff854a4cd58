"""Print a digest of the bits of each result, on fixed cases and on the host.

python -m benchmarks.fingerprints > before.txt

Run it before and after a change that must leave the arithmetic alone, on one machine, and compare.
"""

import hashlib
import itertools

import dask
import dask.array as da
import numpy as np
import threadpoolctl

import mgsolve as mg

SHAPES = {"square": (23, 23), "tall": (140, 9), "wide": (7, 30)}


def gaussian(shape, dtype, seed):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def of_any_shape(a, b):
    qr, svd = mg.QR(a), mg.SVD(a)
    yield "qr", [mg.qr(a, mode) for mode in ("reduced", "complete", "raw")]
    yield "QR", [qr.apply_q(b, trans=trans) for trans in "NC"]
    yield "LU", [mg.LU(a).lu, mg.LU(a).piv]
    yield "svd", [mg.svd(a), mg.svd(a, full_matrices=False), mg.svdvals(a)]
    yield "SVD", [svd.solve(b), svd.rank(), mg.pinv(a)]
    yield "lstsq", [mg.lstsq(a, b), mg.lstsq(a, b, nan_policy="omit")]
    yield "polar", mg.polar(a)
    yield "svd_truncated", mg.svd_truncated(a, 2)
    if a.shape[-2] >= a.shape[-1]:
        yield "QR.solve", qr.solve(b)


def of_squares(a, b, definite):
    cholesky, lu = mg.Cholesky(definite), mg.LU(a)
    yield "Cholesky", [cholesky.L, cholesky.solve_lower(b, "T"), cholesky.logdet()]
    yield "det", [mg.det(a), lu.slogdet()]
    yield "solve_triangular", [mg.solve_triangular(a, b, trans) for trans in "NTC"]
    for precision in "full", "mixed":
        cholesky, lu = mg.Cholesky(definite, precision=precision), mg.LU(a, precision=precision)
        yield f"{precision} Cholesky", [cholesky.solve(b), cholesky.inv(), cholesky.rcond()]
        yield f"{precision} LU", [lu.solve(b), lu.solve(b, "C"), lu.inv(), lu.rcond()]
        yield f"{precision} solve", mg.solve(a, b, precision=precision)
        yield f"{precision} definite", mg.solve(definite, b, assume_a="pos", precision=precision)
    yield "eigh", [mg.eigh(a), mg.eigvalsh(a), mg.eigh(a, b=definite, subset_by_index=(2, 11))]
    yield "hermitian svd", mg.svd(a, hermitian=True)


def digest(results):
    arrays = dask.compute(*dask.base.unpack_collections(results)[0])
    parts = (f"{x.dtype}{x.shape}".encode() + x.tobytes() for x in map(np.asarray, arrays))
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def main():
    threadpoolctl.threadpool_limits(1)
    dask.config.set({"scheduler": "synchronous", "mgsolve.device": "cpu"})
    kinds = [("float64", 1), ("float32", 1), ("complex128", 1), ("float64", 2.0**-1000)]
    for (dtype, scale), batch, tile, name in itertools.product(
        kinds, [(), (2,)], ["auto", 6, 64], SHAPES
    ):
        m, n = SHAPES[name]
        a, b = gaussian((*batch, m, n), dtype, 0), gaussian((m, 3), dtype, 1)
        definite = a @ a.conj().mT + np.eye(m, dtype=dtype)
        a, b, definite = (da.from_array(x * scale, -1) for x in (a, b, definite))
        with dask.config.set({"mgsolve.tile-size": tile}):
            cases = [*of_any_shape(a, b), *(of_squares(a, b, definite) if m == n else ())]
            for label, results in cases:
                print(dtype, scale, batch, tile, name, label, digest(results), flush=True)


if __name__ == "__main__":
    main()

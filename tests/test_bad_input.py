"""Bad input raises at the call, with the cause and the remedy."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse

import mgsolve as mg
from tests.matrices import tiles

EYE, ONES = np.eye(3), np.ones(3)
UNKNOWN = da.eye(3, chunks=3)[da.ones(3, chunks=3) > 0]
STACK = da.ones((4, 3, 3), chunks=(2, 3, 3))


def sparse_chunks():
    return da.eye(3, chunks=3).map_blocks(scipy.sparse.csr_array, meta=scipy.sparse.csr_array(EYE))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mg.inv(ONES), np.linalg.LinAlgError, "reshape it"),
        (lambda: mg.LU(2.0), np.linalg.LinAlgError, r"shape \(\)"),
        (lambda: mg.cholesky(np.ones((2, 3))), np.linalg.LinAlgError, "must be square"),
        (lambda: mg.det(np.ones((2, 3))), np.linalg.LinAlgError, "must be square"),
        (lambda: mg.LU(np.ones((2, 3))).solve(ONES), np.linalg.LinAlgError, "must be square"),
        (lambda: mg.LU(np.ones((2, 3))).rcond(), np.linalg.LinAlgError, "must be square"),
        (lambda: mg.solve(EYE, np.ones(4)), ValueError, r"must be \(3,\)"),
        (lambda: mg.solve(EYE, 1.0), ValueError, r"must be \(3,\)"),
        (lambda: mg.solve(STACK, np.ones((4, 3))), ValueError, r"b\[..., None\]"),
        (lambda: mg.solve(STACK, np.ones((5, 3, 1))), ValueError, "do not broadcast"),
        (lambda: mg.inv(EYE.astype("f2")), TypeError, "float16.*astype"),
        (lambda: mg.inv(da.from_array(EYE.astype("g"))), TypeError, "astype"),
        (lambda: mg.solve(EYE, ["a", "b", "c"]), TypeError, "b has dtype"),
        (lambda: mg.inv(None), TypeError, "dtype object"),
        (lambda: mg.inv(UNKNOWN), ValueError, "a.compute_chunk_sizes"),
        (lambda: mg.solve(EYE, UNKNOWN), ValueError, "b.compute_chunk_sizes"),
        (lambda: mg.solve(STACK[STACK[:, 0, 0] > 0], STACK), ValueError, "compute_chunk_sizes"),
        (lambda: mg.inv(scipy.sparse.eye(3)), TypeError, "sparse.*toarray"),
        (lambda: mg.inv(sparse_chunks()), TypeError, "sparse.*toarray"),
        (lambda: mg.inv(np.ma.masked_equal(EYE, 0)), TypeError, "masked.*filled"),
        (lambda: mg.inv(EYE, errors="ignore"), ValueError, "'raise', 'nan'"),
        (lambda: mg.solve(EYE, ONES, errors=None), ValueError, "'raise', 'nan'"),
        (lambda: mg.solve(EYE, ONES, assume_a="spd"), ValueError, "'gen'.*'pos'"),
        (lambda: mg.LU(EYE).solve(ONES, trans="H"), ValueError, "'N', 'T', 'C'"),
        (lambda: mg.Cholesky(EYE, "L"), ValueError, "upper='L'"),
        (lambda: mg.solve_triangular(EYE, ONES, 3), ValueError, "trans=3"),
        (lambda: mg.qr(EYE, "thin"), ValueError, "'reduced', 'complete', 'r', 'raw'"),
        (lambda: mg.QR(EYE).Q("r"), ValueError, "'reduced', 'complete'"),
        (lambda: mg.QR(EYE).apply_q(EYE, "top"), ValueError, "'left', 'right'"),
        (lambda: mg.QR(EYE).apply_q(EYE[:, :2], "right"), ValueError, r"\(..., k, 3\)"),
        (lambda: mg.QR(EYE[:2]).solve([1, 1]), np.linalg.LinAlgError, "use mg.lstsq"),
        (lambda: mg.eigh(EYE[:2]), np.linalg.LinAlgError, "must be square"),
        (lambda: mg.eigh(EYE, "X"), ValueError, "UPLO='X'"),
        (lambda: mg.eigh(EYE, b=np.eye(2)), ValueError, "same size"),
        (lambda: mg.eigh(STACK, b=np.ones((5, 3, 3))), ValueError, "do not broadcast"),
        (lambda: mg.eigh(EYE, subset_by_index=(1, 3)), ValueError, "hi < 3"),
        (lambda: mg.eigh(EYE, subset_by_index=1), ValueError, "two integers"),
        (lambda: mg.svd(EYE[:2], hermitian=True), np.linalg.LinAlgError, "must be square"),
        (lambda: mg.lstsq(EYE[:2], ONES), ValueError, r"must be \(2,\)"),
        (lambda: mg.lstsq(EYE, ONES, "auto"), ValueError, "rcond='auto'"),
        (lambda: mg.lstsq(EYE, ONES, nan_policy="drop"), ValueError, "'propagate', 'omit'"),
        (lambda: mg.pinv(EYE, 1e-3, rtol=1e-3), ValueError, "only one"),
        (lambda: mg.matrix_rank(EYE, 1e-3, rtol=1e-3), ValueError, "only one"),
        (lambda: mg.matrix_rank(STACK, ONES), ValueError, "broadcast to the batch"),
        (lambda: mg.matrix_rank(EYE, np.nan), ValueError, "tolerance is NaN"),
        (lambda: mg.inv(dask.delayed(EYE)), TypeError, "from_delayed"),
        (lambda: mg.explain(np.sum, EYE), TypeError, "factors nothing"),
        (lambda: mg.explain("lu", EYE), TypeError, r"explain\(mg.LU, a\)"),
        (lambda: mg.setup("tcp://localhost"), TypeError, "Client"),
        (lambda: mg.local.lu(da.eye(3)), TypeError, "is lazy"),
        (lambda: mg.local.cholesky(np.ones((2, 3))), np.linalg.LinAlgError, "must be square"),
        (lambda: mg.local.solve(EYE, np.ones(2)), ValueError, r"must be \(3,\)"),
        (lambda: mg.local.lu(np.ma.masked_equal(EYE, 0)), TypeError, "masked"),
        (lambda: mg.local.lu(EYE.astype("f2")), TypeError, "astype"),
    ],
)
def test_raises_at_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("device", "cuda"),
        ("tile-size", 0),
        ("tile-size", "big"),
        ("tile-size", 2.5),
        ("max-tasks", None),
        ("worker-memory", -1),
        ("worker-memory", "plenty"),
    ],
)
def test_bad_settings(name, value):
    with dask.config.set({f"mgsolve.{name}": value}), pytest.raises(ValueError, match=name):
        mg.LU(EYE)


@pytest.mark.parametrize(
    ("chunk", "error", "message"),
    [
        (np.ma.masked_equal(EYE, 0), TypeError, "masked"),
        (scipy.sparse.eye_array(3), TypeError, "sparse"),
        (EYE * 1j, ValueError, "promised"),
        (np.ones((1, 1)), ValueError, "promised"),
    ],
)
@pytest.mark.parametrize("tile", ["auto", 3])
def test_a_chunk_that_belies_its_array_raises_when_computed(chunk, error, message, tile):
    a = da.from_delayed(dask.delayed(lambda: chunk)(), (3, 3), float)
    with tiles(tile):
        results = mg.inv(a), mg.solve(a, ONES), mg.LU(EYE).solve(a)
    for result in results:
        with pytest.raises(error, match=message):
            result.compute()

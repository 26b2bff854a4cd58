"""Small runs of the kernels for general matrices, residues and updates, for compute-sanitizer."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import mgsolve as mg
from tests.emulation import emulating
from tests.matrices import adjoint, gaussian, host, positive

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("_no_pool")]


@pytest.mark.parametrize(("n", "dtype"), [(4, "d"), (7, "F"), (19, "d"), (35, "D")])
def test_each_kind_of_general_kernel(cupy, n, dtype):
    a = gaussian((37 if n < 8 else 2, n, n), dtype) / n
    w, v, _ = map(host, mg.local.eig(cupy.asarray(a)))
    x, tolerance = mg.local.expm(cupy.asarray(a))[0], 1000 * np.finfo(dtype).eps
    assert_allclose(a @ v, v * w[:, None], atol=tolerance)
    assert_allclose(host(mg.logm(x)), a, atol=tolerance)
    assert_allclose(host(mg.sqrtm(x)), scipy.linalg.expm(a / 2), atol=tolerance)


@pytest.mark.parametrize("dtype", "dF")
def test_each_kind_of_product(cupy, dtype):
    a, b = gaussian((300, 700), dtype), gaussian((700, 70), dtype, 1)
    b[::2] /= 100  # The guard then takes its product of magnitudes.
    stack, tolerance = gaussian((500, 5, 5), dtype), 1000 * np.finfo(dtype).eps
    with emulating() as done:
        assert_allclose(host(mg.matmul(cupy.asarray(a), cupy.asarray(b))), a @ b, atol=tolerance)
    assert done
    assert_allclose(host(mg.matmul(cupy.asarray(stack), stack)), stack @ stack, atol=tolerance)


@pytest.mark.parametrize("dtype", "dF")
def test_each_kind_of_update(cupy, dtype):
    a, v = positive((290, 290), dtype) / 290, gaussian((290, 5), dtype)
    lower = host(mg.Cholesky(cupy.asarray(a)).update(v).L)
    assert_allclose(lower @ adjoint(lower), a + v @ adjoint(v), atol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("n", "dtype"), [(4, "d"), (19, "F"), (64, "d")])
def test_each_kind_of_jitter(cupy, n, dtype):
    a = positive((70, n, n), dtype) / n
    a[::23] = np.ones((n, n)) - np.eye(n) / 100
    f = mg.Cholesky(cupy.asarray(a), jitter=[0.001, 0.1]).persist()
    lower, added = host(f.L), host(f.jitter)
    assert_allclose(added, 0.1 * (np.arange(70) % 23 == 0))
    wanted = a + added[:, None, None] * np.eye(n)
    assert_allclose(lower @ adjoint(lower), wanted, atol=1000 * np.finfo(dtype).eps)

"""The blocked algorithms on stacks, and the regression kernel. Also input for compute-sanitizer."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import (
    THRESHOLD,
    adjoint,
    assert_eigh,
    cholesky_ratio,
    gaussian,
    host,
    inverse_ratio,
    lu_ratio,
    positive,
    solve_ratio,
)
from tests.test_regress import assert_fit, computed, gappy, reference

pytestmark = pytest.mark.gpu


def results(cupy, name, *arrays):
    *found, info = map(host, getattr(mg.local, name)(*map(cupy.asarray, arrays)))
    assert not info.any()
    return found


def check_solvers(cupy, count, n, dtype):
    a, definite = gaussian((count, n, n), dtype), positive((count, n, n), dtype)
    assert cholesky_ratio(definite, *results(cupy, "cholesky", definite)) < THRESHOLD
    assert lu_ratio(a, *results(cupy, "lu", a)) < THRESHOLD
    assert inverse_ratio(a, mg.inv(a).compute()) < THRESHOLD
    assert_allclose(mg.slogdet(definite).logabsdet, np.linalg.slogdet(definite)[1], rtol=1e-5)
    for k in 1, 37:
        b = gaussian((count, n, k), dtype, 1)
        limit = max(THRESHOLD, 4 * solve_ratio(a, scipy.linalg.solve(a, b), b))
        assert solve_ratio(a, *results(cupy, "solve", a, b), b) < limit
        assert solve_ratio(definite, mg.solve(definite, b, assume_a="pos").compute(), b) < THRESHOLD


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.usefixtures("_no_pool")
def test_each_kind_of_panel(cupy, launches, dtype):
    check_solvers(cupy, 8, 131, dtype)
    a = gaussian((8, 131, 131), dtype)
    a = np.stack([*(a + adjoint(a)), np.ones_like(a[0])])
    assert_eigh(a, *results(cupy, "eigh", a))
    assert {"potrf", "getf2", "laswp", "trsm", "trsv", "latrd", "merge"} <= set(launches)
    assert "getf2" not in launches[launches.index("latrd") :]


@pytest.mark.parametrize(("m", "n", "dtype"), [(21, 4, "float32"), (600, 17, "complex128")])
@pytest.mark.parametrize("k", [2, 9])
@pytest.mark.usefixtures("_no_pool")
def test_each_kind_of_regression(cupy, m, n, dtype, k):
    a, (b, weights) = gaussian((m, n), dtype), (x[:, 2:] for x in gappy(m, k + 2, dtype))
    found = computed(a, b.T.copy()[..., None], weights=weights.T[..., None])
    assert_allclose(found.coefficients[..., 0].T, reference(a, b, weights)[0], atol=1e-6)
    assert_fit(computed(a, b), reference(a, b), 1e-6)


@pytest.mark.parametrize(
    ("n", "dtype"), [(700, "complex128"), (1100, "float64"), (1100, "float32")]
)
def test_panels_with_several_rows_for_each_thread(cupy, n, dtype):
    check_solvers(cupy, 8, n, dtype)


def test_the_pivots_are_lapacks(cupy):
    a = gaussian((8, 600, 600))
    assert_array_equal(results(cupy, "lu", a)[1], [scipy.linalg.lu_factor(x)[1] for x in a])


def test_a_merge_that_needs_more_shared_memory_than_a_kernel_has_by_default(cupy):
    a = gaussian((32, 800, 800))
    a += adjoint(a)
    assert_eigh(a[-2:], *(x[-2:] for x in results(cupy, "eigh", a)))


def test_a_stack_is_taken_in_slices(cupy, launches, monkeypatch):
    share = 3.5 * 131**2 * 8 / mg.Context.current().device.total_memory
    monkeypatch.setattr("mgsolve.backends.cuda.blocked.sizes._MEMORY_SHARE", share)
    check_solvers(cupy, 8, 131, "float64")
    a = positive((2, 4, 131, 131))
    assert_eigh(a, *results(cupy, "eigh", a))
    assert launches.count("prepare") > 1
    assert launches.count("unscaled") == 3


def test_a_long_gap_does_not_send_a_tall_problem_the_slow_way(cupy, launches):
    a, b = gaussian((50_000, 2)), gaussian((50_000, 1), seed=1)
    b[5000:40_000] = np.nan
    assert_fit(computed(a, b), reference(a, b))
    assert set(launches) == {"regression"}

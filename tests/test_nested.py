"""Steered work inside a user's own task."""

from contextlib import nullcontext

import dask
import numpy as np
import pytest
from distributed import worker_client
from numpy.testing import assert_allclose

import mgsolve as mg
from mgsolve.flow.remote import SESSION
from tests.clusters import host_cluster
from tests.matrices import positive, tiles

A = positive((3, 3))


@pytest.fixture(scope="module", params=[1, 2])
def used(request):
    """A cluster on each of whose workers steered work has left a client."""

    def connect():
        with worker_client():
            pass

    with host_cluster(n_workers=request.param) as client:
        for worker in client.nthreads():
            client.submit(connect, workers=[worker], pure=False).result()
        with tiles(2), dask.config.set({"mgsolve.device": "cpu"}):
            client.compute(mg.svd_truncated(3 * A, 2).S).result()
        yield client


def steer(other, scheduler):
    """``other`` is this task's only input, which the work within must not take for its own."""
    # With so little memory even a lone worker's program is given references to its tiles.
    with tiles(2), dask.config.set({"mgsolve.device": "cpu", "mgsolve.worker-memory": 600}):
        results = [mg.solve(A, A[0], precision="mixed"), mg.eigvalsh(A)[::-1]]
        if scheduler != "client":  # They are steered in the same way, and take seconds there.
            results += mg.svdvals(A), mg.polar(A).p
    with tiles(2), dask.config.set({"mgsolve.device": "cpu"}):
        results.insert(0, mg.svd_truncated(A, 2).S)
    with worker_client() if scheduler == "client" else nullcontext(scheduler) as chosen:
        return dask.compute(*results, scheduler=chosen), SESSION.get(None)


@pytest.mark.parametrize("scheduler", ["synchronous", "threads", "client"])
def test_it_reads_its_own_data(used, scheduler):
    found, session = used.submit(steer, used.submit(np.full, (3, 3), 7.0), scheduler).result(120)
    s = np.linalg.svdvals(A)
    for x, wanted in zip(found, [s[:2], [1, 0, 0], s, s, A], strict=scheduler != "client"):
        assert_allclose(x, wanted, atol=1e-12)
    assert session is None
    for worker in used.nthreads():
        assert used.submit(current_session, workers=[worker], pure=False).result() is None


def current_session():
    return SESSION.get(None)

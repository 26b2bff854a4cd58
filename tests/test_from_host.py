"""Large NumPy arrays on their way to the workers and to a GPU, and back."""

import gc
import pickle
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve import operands
from mgsolve.backends import move
from mgsolve.backends.host import pieces
from mgsolve.flow import snapshots
from tests.clusters import doom, host_cluster, quick_start, until
from tests.matrices import gaussian, positive

LAYOUTS = {
    "row-major": lambda a: a,
    "column-major": np.asfortranarray,
    "transposed matrices": lambda a: a.swapaxes(1, 2),
    "strided": lambda a: a[::2, 1:, :-1],
    "reversed": lambda a: a[::-1, :, ::-1],
    "big-endian": lambda a: a.astype(">f8"),
    "one long row": lambda a: a.reshape(1, 1, -1),
    "boolean": lambda a: a > 0,
}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr(snapshots, "LARGE_BYTES", 1000)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 200)
    with dask.config.set({"array.chunk-size": "10kB"}):
        yield


@layouts
def test_a_later_change_does_not_reach_the_copy(small_is_large, layout):
    a = layout(gaussian((90, 6, 6)))
    wanted, lazy = a.copy(), operands.lazy("a", a)
    a[...] = 0
    assert_array_equal(lazy.compute(), wanted)
    assert_array_equal(pickle.loads(pickle.dumps(lazy)).compute(), wanted)


def test_a_changed_array_is_a_new_input(small_is_large):
    a = positive((90, 6, 6))
    first = mg.det(a)
    a *= 2
    first, second = dask.compute(first, mg.det(a))
    assert_allclose(second, 2**6 * first)


@pytest.mark.gpu
@layouts
def test_the_way_up_and_down_keeps_every_bit(cupy, layout):
    a = layout(gaussian((301, 250, 250)))
    with cupy.cuda.Stream(non_blocking=True):
        assert_array_equal((up := move(a, gpu=True)).get(), a)
        for held in up, up.T, up[..., 1:], up + up:
            assert_array_equal(move(held, gpu=False), held.get())


CALLS = [
    lambda a: mg.solve(a, np.ones(a.shape[-1]), assume_a="pos"),
    lambda a: mg.eigvalsh(a, b=np.eye(a.shape[-1])),
    lambda a: mg.lstsq(a, np.ones(a.shape[-1]), nan_policy="omit").x,
    lambda a: mg.polar(a).p,
    mg.pinv,
]


@pytest.mark.gpu
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("shape", [(40, 40), (90, 6, 6)])
def test_a_copy_that_waits_on_the_gpu_behaves_as_one_on_the_host(cupy, small_is_large, call, shape):
    a = positive(shape)
    with dask.config.set({"mgsolve.device": "cpu"}):
        wanted = call(a).compute()
    cupy.zeros(1).sum()
    chunk = operands.matrices(a, square=True).to_delayed().flat[0].compute()
    assert isinstance(chunk, cupy.ndarray)
    x = call(a)
    a[...] = 0
    for found in x.compute(), pickle.loads(pickle.dumps(x)).compute():
        assert type(found) is np.ndarray
        assert_allclose(found, wanted, atol=1e-11)


@pytest.fixture
def pair(small_is_large):
    with (
        host_cluster(n_workers=2, memory_limit="1GB") as client,
        dask.config.set(scheduler="distributed"),
    ):
        yield client


def open_snapshots():
    gc.collect()
    return Path("/proc/self/maps").read_text("utf-8").count("memfd:array-")


def largest_task(dask_scheduler):
    return max(len(pickle.dumps(x.run_spec)) for x in dask_scheduler.tasks.values())


@pytest.mark.skipif(not snapshots.CAN_SHARE, reason="needs Linux's memfd_create")
class TestOnALocalCluster:
    def test_the_data_pass_by_the_scheduler_and_outlive_a_worker(self, pair):
        a = np.asfortranarray(positive((40, 30, 30)))
        wanted = np.linalg.inv(a)
        x = mg.inv(a).persist(optimize_graph=False)
        a[...] = 0
        wait(x)
        assert pair.run_on_scheduler(largest_task) < a[0].nbytes / 2
        assert open_snapshots()
        first = max(pair.has_what(), key=lambda worker: len(pair.has_what()[worker]))
        doom(pair, first, 1)
        assert_allclose((x + 0).compute(), wanted)
        assert first not in pair.nthreads()
        del x
        until(lambda: not open_snapshots())

    def test_the_graph_still_runs_anywhere_else(self, pair):
        a = positive((90, 6, 6))
        x = mg.det(a)
        assert_allclose(wanted := x.compute(), np.linalg.det(a))
        assert_array_equal(x.compute(), wanted)
        assert_array_equal(x.compute(scheduler="synchronous"), wanted)
        stored = pickle.dumps(x)
        del x
        until(lambda: not open_snapshots())
        assert_array_equal(pickle.loads(stored).compute(), wanted)

    def test_a_worker_that_cannot_map_them_says_so(self):
        chunk = snapshots._Mapped("array-0", __file__, (1,), np.dtype(float), (8,), (slice(1),))
        with pytest.raises(OSError, match=r"shared memory.*da\.from_array"):
            np.asarray(chunk)

    def test_setup_shares_on_a_cluster_of_the_users_own(self, small_is_large):
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1}
        with quick_start(), LocalCluster(**options) as cluster, Client(cluster) as client:
            mg.setup(client)
            x = client.persist(mg.det(a := positive((90, 6, 6))))
            assert_allclose(client.compute(x).result(), np.linalg.det(a))
            assert open_snapshots()

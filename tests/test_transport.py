"""The choice between TCP and UCX. ``benchmarks/scaling.py`` runs UCX itself."""

import os
import warnings

import dask.array as da
import pytest

import mgsolve as mg
from mgsolve.backends.cuda.runtime import nvml
from mgsolve.capacity import Capacity
from mgsolve.plan import limits
from mgsolve.runtime import clusters, transport


@pytest.mark.parametrize(
    ("installed", "gpus", "given", "protocol"),
    [
        (True, 2, {}, "ucx"),
        (False, 2, {}, None),
        (True, 1, {}, None),
        (True, 8, {"protocol": "tcp"}, "tcp"),
        (True, 8, {"security": True}, None),
        (True, 1, {"protocol": "ucx"}, "ucx"),
    ],
)
def test_ucx_is_chosen_for_several_gpus_and_kept_to_loopback(
    monkeypatch, installed, gpus, given, protocol
):
    monkeypatch.setattr(transport, "find_spec", lambda name: installed)
    monkeypatch.setattr(os, "environ", {})
    options = {"host": "127.0.0.1", **given}
    transport.choose(options, gpus, 80 << 30)
    assert options.get("protocol") == protocol
    assert os.environ.get("UCX_NET_DEVICES") == ("lo" if protocol == "ucx" else None)


@pytest.mark.parametrize(
    ("options", "gpus"),
    [
        ({}, 8),
        ({"CUDA_VISIBLE_DEVICES": "0,3"}, 2),
        ({"CUDA_VISIBLE_DEVICES": [3]}, 1),
        ({"n_workers": 1}, 1),
    ],
)
def test_only_the_gpus_that_get_a_worker_count(monkeypatch, options, gpus):
    cards = tuple(nvml._Card(nvml.Gpu(f"GPU-{i}", 1), 1, ()) for i in range(8))
    monkeypatch.setattr(nvml, "_cards", lambda: cards)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert len(clusters._gpus_for(options)) == gpus


@pytest.mark.parametrize(
    ("given", "before", "wanted"),
    [
        ({"protocol": "ucx"}, None, "1280M"),
        ({"enable_nvlink": True}, None, "1280M"),
        ({"protocol": "ucx"}, "9G", "9G"),
        ({"protocol": "tcp"}, None, None),
    ],
)
def test_peers_keep_a_sixteenth_of_a_gpu_mapped_at_most(monkeypatch, given, before, wanted):
    name = "UCX_CUDA_IPC_CACHE_MAX_SIZE"
    monkeypatch.setattr(os, "environ", {name: before} if before else {})
    transport.choose({"host": "127.0.0.1", **given}, 5, 80 << 30)
    assert os.environ.get(name) == wanted


def test_a_large_job_over_tcp_warns_once(planned_for):
    def on(slow_links):
        planned_for(Capacity(2, 2, True, 80 << 30, 64 << 30, slow_links))

    limits._warn_of_tcp.cache_clear()
    large = da.empty((20_000, 20_000), chunks=5000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        on(slow_links=False)
        mg.LU(large)
        on(slow_links=True)
        mg.LU(large[:6000, :6000])
        mg.LU(da.empty((10**8, 4, 4), chunks=(10**7, 4, 4)))
        assert not caught
        mg.LU(large)
        mg.Cholesky(large)
    assert len(caught) == 1
    assert "ucx13" in str(caught[0].message)

"""The choice between TCP and UCX. ``benchmarks/scaling.py`` runs UCX itself."""

import os
import warnings

import dask.array as da
import pytest

import mgsolve as mg
from mgsolve.capacity import Capacity
from mgsolve.plan import limits
from mgsolve.runtime import transport


@pytest.mark.parametrize(
    ("installed", "gpus", "given", "protocol"),
    [
        (True, 2, {}, "ucx"),
        (True, 8, {"CUDA_VISIBLE_DEVICES": "0,3"}, "ucx"),
        (False, 2, {}, None),
        (True, 1, {}, None),
        (True, 8, {"n_workers": 1}, None),
        (True, 8, {"CUDA_VISIBLE_DEVICES": [3]}, None),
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
    transport.choose(options, gpus)
    assert options.get("protocol") == protocol
    assert os.environ == ({"UCX_NET_DEVICES": "lo"} if protocol == "ucx" else {})


def test_a_large_job_over_tcp_warns_once(monkeypatch):
    def on(slow_links):
        workers = Capacity(2, 2, True, 80 << 30, 64 << 30, slow_links)
        monkeypatch.setattr("mgsolve.plan.factors.capacity", lambda *_, **__: workers)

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

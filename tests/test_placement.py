"""Where and when tasks run on real worker processes, and what the ledger says of it."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.task_spec import Task
from dask.utils import key_split
from distributed import Client, LocalCluster, Queue, get_task_stream, span, wait
from numpy.testing import assert_allclose

import mgsolve as mg
from scheduler_plugins import ledger
from scheduler_plugins.keys import Place
from tests.clusters import in_grid_order, lazy_matrix, placed, until
from tests.matrices import gaussian, positive, tiles

A, B = positive((24, 24)), gaussian((24, 3))
X = np.linalg.solve(A, B)
HOMES = {
    mg.LU: lambda i, j: j % 4,
    mg.QR: lambda i, j: j % 4,
    mg.Cholesky: lambda i, j: 2 * (0, 1, 1, 0)[i % 4] + j % 2,
}
factors = pytest.mark.parametrize("factor", HOMES)


def received(client):
    def count(dask_worker):
        return sum(x["total"] for x in dask_worker.transfer_incoming_log)

    return sum(client.run(count).values())


def needed(factor, count, side):
    """The bytes of each finished tile, once for each other worker with a tile that it updates."""
    home = HOMES[factor]
    if factor is not mg.Cholesky:
        reflectors = factor is mg.QR  # With its panel goes their triangle T.
        return (
            sum(min(count - 1 - k, 3) * (count - k + reflectors) for k in range(count))
            * side**2
            * 8
        )
    copies = 0
    for k in range(count):
        below = range(k + 1, count)
        copies += len({home(i, k) for i in below} - {home(k, k)})
        for i in below:
            users = {home(max(i, j), min(i, j)) for j in below}
            copies += len(users - {home(i, k)})
    return copies * side**2 * 8


@factors
def test_tasks_run_at_their_block_cyclic_homes(client, factor):
    workers = in_grid_order(client)
    with tiles(4), get_task_stream(client) as stream:
        f = factor(da.from_array(5 * A, 4) + 0).persist()
        wait(f)
        assert_allclose(5 * f.solve(B), X)
    ours = placed(stream)
    assert len(ours) > 40
    assert all(workers.index(x["worker"]) == HOMES[factor](*place.tile) for x, place in ours)
    assert {x["worker"] for x, _ in ours} == set(workers)


@factors
def test_a_panel_goes_to_each_worker_once_and_leaves_no_copy(client, factor):
    count, side = 10, 64
    a = lazy_matrix(count * side, side if factor is mg.Cholesky else (-1, side))
    before = received(client)
    with tiles(side):
        f = factor(a).persist()
    while not all(x.done() for x in client.futures_of(f)):
        client.amm.run_once()  # It runs every two seconds, and must not drop what is needed.
    moved, least = received(client) - before, needed(factor, count, side)
    assert least <= moved <= 1.25 * least
    assert mg.ledger()[-1].bytes_moved == pytest.approx(moved, rel=0.05)
    workers = in_grid_order(client)
    for key, holders in client.who_has(client.futures_of(f)).items():
        if tile := Place.of(key).tile:
            assert [workers.index(x) for x in holders] == [HOMES[factor](*tile)]


def test_the_next_panel_outranks_the_rest_of_the_update(client):
    with tiles(4):
        f = mg.LU(7 * A).persist()
    wait(f)
    priority = client.run_on_scheduler(
        lambda dask_scheduler: {key: task.priority for key, task in dask_scheduler.tasks.items()}
    )
    places = {key: Place.of(key) for key in priority if Place.of(key)}
    ours = sorted(places, key=lambda key: places[key].serial)

    def first(name, worker):
        return priority[next(x for x in ours if name in x[0] and places[x].worker(4) == worker)]

    assert first("getrf", 1) < first("eliminate", 2) < first("eliminate", 3)
    assert first("getrf", 1) < first("eliminate", 1)


def test_other_tasks_and_users_restrictions_are_left_alone(client):
    last = max(client.nthreads())
    with tiles(6):
        f = client.persist(mg.LU(11 * A), workers=[last])
    other = client.submit(abs, -1)
    wait([f, other])
    assert set().union(*client.who_has(client.futures_of(f)).values()) == {last}
    state = client.run_on_scheduler(
        lambda key, dask_scheduler: dask_scheduler.tasks[key].worker_restrictions, other.key
    )
    assert state is None


def test_other_peoples_replicas_are_still_reduced(client):
    (future,) = client.scatter([np.arange(9)], broadcast=True)
    client.amm.run_once()
    assert len(client.who_has([future])[future.key]) == 1


@pytest.mark.parametrize(("factor", "share"), [(mg.Cholesky, 1), (mg.LU, 2), (mg.QR, 4)])
@pytest.mark.parametrize(("batch", "dtype", "weight"), [((), "f8", 1), ((2,), "c16", 8)])
def test_the_ledger_counts_tasks_and_flops(client, factor, share, batch, dtype, weight):
    with tiles(5):
        f = factor(positive((*batch, 24, 24), dtype, seed=3)).persist()
    wait(f)
    entry = mg.ledger(client)[-1]
    assert entry.name.startswith(f"{factor.__name__.lower()}-")
    assert entry.done == entry.tasks > 20
    assert entry.flops == pytest.approx(weight * share * 24**3 / 3, rel=0.01)
    assert entry.flop_rate == entry.flops / entry.seconds > 0
    assert entry.failures == ()


def test_the_ledger_names_the_worker_on_which_a_task_failed(client):
    lying = da.from_array(A, 12).map_blocks(lambda x: x[:1], meta=A[:0, :0])
    with pytest.raises(ValueError, match="promised"):
        mg.LU(lying).check()
    failure = mg.ledger()[-1].failures[0]
    assert "lu-load" in failure.task
    assert failure.worker in client.nthreads()
    assert "promised" in failure.error


def test_each_factorization_is_a_span_with_readable_names(client):
    def look(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans.values()
        return {x.name: {group.prefix.name for group in x.groups} for x in spans}

    with tiles(8):
        with span("fit"):
            inner = mg.Cholesky(13 * A).persist()
        outer = mg.LU(13 * A).persist()
    wait([inner, outer])
    spans = client.run_on_scheduler(look)
    assert {"cholesky-potrf", "cholesky-trsm-below"} <= spans["fit", "mgsolve.cholesky"]
    assert "lu-eliminate" in spans["mgsolve.lu",]
    assert all(key_split(key).startswith(("lu-", "getitem")) for key in outer.__dask_keys__())


def test_two_clients_factor_at_once(client):
    with Client(client.scheduler.address, set_as_default=False) as other, tiles(4):
        ours = client.compute([mg.solve(17 * A, B), mg.Cholesky(19 * A).solve(B)])
        theirs = other.compute([mg.solve(17 * A, B), mg.QR(23 * A).solve(B)])
        assert_allclose(17 * ours[0].result(), X)
        client.cancel(ours)
        assert_allclose(17 * theirs[0].result(), X)
        assert_allclose(23 * theirs[1].result(), X)


def test_the_ledger_is_bounded_and_needs_setup(monkeypatch):
    monkeypatch.setattr(ledger, "ENTRIES", 2)
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "n_workers": 1}
    with LocalCluster(dashboard_address=None, **options) as cluster, Client(cluster) as client:
        with pytest.raises(ValueError, match=r"mg\.setup"):
            mg.ledger(client)
        mg.setup(client)
        with tiles(12), dask.config.set(scheduler=client):
            for factor in HOMES:
                factor(A).check()
        assert [x.name.partition("-")[0] for x in mg.ledger(client)] == ["qr", "cholesky"]
        plugins = cluster.scheduler.plugins
        until(lambda: not plugins["mgsolve-ledger"]._open)
        until(lambda: not plugins["mgsolve-placement"]._placed)


def test_tasks_stay_at_home_when_their_duration_becomes_known(client):
    """Dask then offers the others of that name to thieves again."""

    def look(dask_scheduler):
        stealable = dask_scheduler.extensions["stealing"].key_stealable
        tasks = [dask_scheduler.tasks.get(key) for key in keys]
        return [x and x.state for x in tasks], [x.key for x in tasks if x in stealable]

    keys = [("novel-1", "mgsolve", 0, 0, 0, 0, 0, i, 1, "novel-1") for i in range(4)]
    turns = Queue()
    futures = client.get({key: Task(key, lambda: turns.get()) for key in keys}, keys, sync=False)
    try:
        until(lambda: client.run_on_scheduler(look)[0] == ["processing"] * 4)
        turns.put(0)
        until(lambda: any(x.done() for x in futures))
        assert client.run_on_scheduler(look)[1] == []
    finally:
        for _ in keys:
            turns.put(0)
    wait(futures)
    assert len({x for (x,) in client.who_has(futures).values()}) == 1


def test_only_the_latest_spans_and_those_in_use_are_kept(monkeypatch):
    monkeypatch.setattr("scheduler_plugins.spans.ENTRIES", 3)
    with mg.cluster(n_workers=1, processes=False, protocol="tcp") as client, tiles(2):
        scheduler, sizes = client.cluster.scheduler, []
        extension = scheduler.extensions["spans"]
        with span("mine"):
            held = client.persist(mg.LU(2 * np.eye(4)))
            client.compute(mg.det(np.eye(4))).result()
        gone = extension.spans_search_by_name["mine", "mgsolve.lu"][1].id
        wait(held)
        for i in range(12):
            client.compute(mg.solve((3 + i) * np.eye(4), np.ones(4), assume_a="pos")).result()
            until(lambda: not any(x.startswith("cholesky") for x in list(scheduler.task_groups)))
            spans = list(extension.spans.values())
            sizes.append((len(spans), sum(len(x.groups) for x in spans)))
        assert sizes[-1] == sizes[5]
        assert len(extension.spans_search_by_tag["mgsolve.cholesky"]) == 3
        (mine,) = extension.spans_search_by_name["mine",]
        assert [x.id == gone for x in mine.children] == [False]
        extension.heartbeat(None, {("execute", gone, "lu", "thread-cpu", "seconds"): 1.0})
        assert client.compute(held.solve(np.ones(4))).result().tolist() == [0.5] * 4

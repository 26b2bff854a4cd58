"""The text and notebook forms of factors, plans, reports, devices and progress."""

import re
import sys
from dataclasses import replace
from xml.etree import ElementTree

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Event, get_task_stream, wait

import mgsolve as mg
from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.runtime import progress
from mgsolve.runtime.meter import Reading
from tests.clusters import in_grid_order, lazy_matrix, placed, until
from tests.matrices import positive, tiles


def page(shown):
    return ElementTree.fromstring(shown._repr_html_())


def words(shown):
    return " ".join(page(shown).itertext())


def tips(shown):
    return [title.text for title in page(shown).iter("title")]


@pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU, mg.QR, mg.Eigh, mg.SVD])
def test_a_factor_shows_without_computing(strategy, factor):
    f = factor(da.ones((3, 4, 4)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0, 0))))
    for text in repr(f), words(f):
        assert all(part in text for part in (factor.__name__, "(3, 4, 4)", "float64"))
    assert "mixed precision" in words(mg.LU(np.eye(2), precision="mixed"))


@pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU])
def test_a_plan_draws_where_the_tiles_go(client, factor):
    a = lazy_matrix(40, 10, shift=5)
    with tiles(8), get_task_stream(client) as stream:
        plan, f = mg.explain(factor, a), factor(a).persist()
        wait(f)
    workers = in_grid_order(client)
    ran = {
        f"tile {max(p.row, 0), p.column}: worker {workers.index(x['worker'])}"
        for x, p in placed(stream)
        if p.flops
    }
    assert set(tips(plan)) == ran
    assert len(repr(plan).split("tile:\n")[1].split()) == len(ran)
    assert not tips(mg.explain(factor, np.eye(3)))


def test_a_report_shows_all_failures_not_just_the_first():
    a = np.ones((6400, 1, 1))
    a[:1500], a[-1] = 0, np.nan
    report = mg.Cholesky(da.from_array(a, (700, 1, 1))).report()
    assert repr(report).endswith("x" * 15 + "." * 48 + "x")
    assert sum(int(tip.split()[0]) for tip in tips(report)) == 1501
    assert tips(report)[-1] == "1 at or near 6399"


def test_a_report_of_an_image_with_a_further_axis():
    a = np.ones((10, 200, 3, 1, 1))
    a[7, 150] = 0
    report = mg.LU(da.from_array(a, (4, 64, 2, 1, 1))).report()
    assert tips(report) == ["3 at or near (7, 150)"]
    for plain in np.eye(2), np.zeros((2, 2)), np.ones((0, 2, 2)):
        assert not tips(mg.LU(plain).report())


def test_names_stay_text():
    name, table = '<script>alert("&")</script>\x1b[2J', mg.devices()
    gpu = Device(0, name, name, 1 << 30, (9, 0), 1, 1, 1, 1, 1, 32, True)
    table[0] = replace(table[0], worker=name, gpu=gpu, problem=name)
    assert "<script" not in table._repr_html_()
    assert table._repr_html_().count("&lt;script&gt;alert(&quot;&amp;") == 4
    assert repr(table).count("</script>\\x1b[2J") == 4


def test_progress_in_a_terminal(client, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_INTERVAL", 0.01)
    with tiles(10):
        f = mg.progress(mg.Cholesky(positive((100, 100))))
    assert all(future.done() for future in client.futures_of(f))
    lines = [line for line in capsys.readouterr().err.split("\r") if line.startswith("[")]
    assert re.match(r"\[#{24}\] 100%, \S+ \w?FLOP/s, done after", lines[-1])
    assert any(re.search(r"\d%, \S+ \w?FLOP/s, .* left", line) for line in lines)


@pytest.mark.parametrize(
    ("call", "cubes"),
    [
        (mg.Cholesky, 1 / 3),
        (mg.inv, 2 / 3 + (4**2 + 3**2 + 2**2 + 1) / 4**3 + 1),  # U is solved from the diagonal on.
        (lambda a: mg.solve(a, a), 2 / 3 + 2),
        (lambda a: mg.solve(a, a, assume_a="pos"), 1 / 3 + 2),
    ],
)
def test_progress_counts_the_flops_of_solves_too(client, call, cubes):
    gate = Event()
    a = dask.delayed(lambda: gate.wait() * positive((40, 40)))()
    with tiles(10):
        job = call(da.from_delayed(a, (40, 40), float)).persist()
    keys = [future.key for future in client.futures_of(job)]
    until(lambda: client.run_on_scheduler(progress._survey, keys)[0])
    left = progress._Survey(*client.run_on_scheduler(progress._survey, keys))
    gate.set()
    wait(job)
    assert left.flops == pytest.approx(cubes * 40**3, rel=1e-3)
    assert client.run_on_scheduler(progress._survey, keys)[:2] == (0, 0)


def test_progress_of_stacks_iterations_and_failures(client, capsys):
    stack = da.from_array(positive((8, 3, 3)), (2, 3, 3))
    assert mg.progress(mg.qr(stack)).Q.shape == (8, 3, 3)
    with tiles(4):
        mg.progress(mg.polar(positive((6, 6))))
    failed = mg.progress(mg.cholesky(-stack))
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("[")]
    assert ["done after" in line for line in lines] == [True, True, False]
    with pytest.raises(mg.LinAlgError):
        failed.compute()
    with pytest.raises(TypeError, match="not lazy"):
        mg.progress(np.eye(2))


def test_the_time_left():
    reading = Reading(done=1e12, total=4e12, seconds=2)
    assert words(reading) == "25%, 500.0 GFLOP/s, 6.00 s left"
    assert words(replace(reading, total=None)) == (
        "1.0 TFLOP so far, 500.0 GFLOP/s, running for 2.00 s"
    )

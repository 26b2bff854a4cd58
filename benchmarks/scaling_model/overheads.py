"""Measure what Dask itself costs, on tiles too small to matter. It needs eight free cores.

python -m benchmarks.scaling_model.overheads
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from unittest.mock import patch

import dask
import dask.array as da
from distributed import get_task_stream

import mgsolve as mg
from benchmarks.common import resident, settle
from mgsolve.plan.layout import Layout

MEASURED = Path(__file__).with_name("overheads.json")


def load():
    """Seconds for each task: ``submit`` before the first can start, ``scheduler`` as it finishes,
    ``latency`` from there to the start of the next, and ``worker`` on its thread. ``call`` is
    what each further call within a task adds to ``submit``."""
    return json.loads(MEASURED.read_text("utf-8"))


def spans(client, call):
    """The times of the call, and at which each of its tasks starts and stops."""
    settle(client, [])
    with get_task_stream(client) as stream:
        begun = time.time()
        resident(call())
    return begun, sorted(
        (x["startstops"][-1]["start"], x["startstops"][-1]["stop"]) for x in stream.data
    )


def measure(client):
    def chain():
        last = dask.delayed(0)
        for _ in range(100):
            last = dask.delayed(abs)(last)
        return last

    def factor():
        with dask.config.set({"mgsolve.tile-size": 2}):
            return mg.Cholesky(da.eye(48, chunks=24))

    with patch.object(Layout, "on_several_workers", False):  # Each call is then a task.
        begun, times = spans(client, factor)
    first, last = times[0][0], max(stop for _, stop in times)
    submit, scheduler = (first - begun) / len(times), (last - first) / len(times)
    begun, groups = spans(client, factor)
    with dask.config.set({"optimization.fuse.active": False}):
        _, hops = spans(client, chain)
    return {
        "submit": submit,
        "call": (groups[0][0] - begun - submit * len(groups)) / (len(times) - len(groups)),
        "scheduler": scheduler,
        "latency": (hops[-1][0] - hops[0][0]) / (len(hops) - 1) - scheduler,
        "worker": statistics.mean(stop - start for start, stop in times),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=MEASURED)
    output = parser.parse_args().output
    with dask.config.set({"mgsolve.device": "cpu"}), mg.cluster(n_workers=8) as client:
        runs = [measure(client) for _ in range(3)]
    medians = {name: round(statistics.median(run[name] for run in runs), 6) for name in runs[0]}
    output.write_text(json.dumps(medians, indent=1) + "\n")

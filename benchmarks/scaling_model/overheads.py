"""Measure what Dask itself costs, on tiles too small to matter. It needs eight free cores.

python -m benchmarks.scaling_model.overheads
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import dask
import dask.array as da
from distributed import get_task_stream

import mgsolve as mg
from benchmarks.common import resident, settle

MEASURED = Path(__file__).with_name("overheads.json")


def load():
    """Seconds for each task: ``submit`` before the first can start, ``scheduler`` as it finishes,
    ``latency`` from there to the start of the next, and ``worker`` on its thread."""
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

    with dask.config.set({"mgsolve.tile-size": 2}):
        begun, times = spans(client, lambda: mg.Cholesky(da.eye(48, chunks=2)))
    first, last = times[0][0], max(stop for _, stop in times)
    scheduler = (last - first) / len(times)
    with dask.config.set({"optimization.fuse.active": False}):
        _, hops = spans(client, chain)
    return {
        "submit": (first - begun) / len(times),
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

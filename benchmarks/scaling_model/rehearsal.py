"""Check the model against the real scheduler, plugins and graph, on worker processes without GPUs.

python -m benchmarks.scaling_model.rehearsal

Each task waits for as long as its kernels were measured to take, and each transfer for as long as
the link would take. So this is a prediction too, but Dask's part in it is real.
"""

import argparse
import asyncio
import statistics
import threading
import time
from dataclasses import dataclass

import dask
import dask.array as da
from dask.task_spec import Task, TaskRef
from distributed import wait

import mgsolve as mg
from benchmarks.common import settle, timed
from benchmarks.scaling_model import overheads
from benchmarks.scaling_model.graph import FACTORS, planning_for, steps
from benchmarks.scaling_model.kernels import KernelTimes
from benchmarks.scaling_model.replay import Costs, Replay

_LOOK_AGAIN = 0.002  # seconds, after which a wait sees whether others have come or gone


@dataclass
class Tiles:
    """Stands for a result. Dask takes its size from ``__sizeof__``."""

    nbytes: int

    def __sizeof__(self):
        return self.nbytes


class Shared:
    """A GPU or a link, which serves all of its users at once and in equal shares."""

    def __init__(self):
        self._lock, self._users = threading.Lock(), 0
        self._served, self._since = 0.0, time.perf_counter()

    def pauses(self, seconds):
        """Yield how long to sleep, until the caller has had the whole of it for ``seconds``."""
        end = self._join(1) + seconds
        while (left := end - self._join(0)) > 0:
            yield min(left * self._users, _LOOK_AGAIN)
        self._join(-1)

    def _join(self, change):
        """Return the seconds that a user who had always been there would have had."""
        with self._lock:
            now = time.perf_counter()
            self._served += (now - self._since) / max(self._users, 1)
            self._since, self._users = now, self._users + change
            return self._served


GPU = Shared()


def compute(seconds, nbytes, program, *inputs):
    """The real ``program`` is only sent along, so that Dask pays for its size."""
    for pause in GPU.pauses(seconds):
        time.sleep(pause)
    return Tiles(nbytes)


def slow_down_link(rate, dask_worker):
    """A worker's transfers share its link. The receiver's is not limited."""
    link, send = Shared(), dask_worker.handlers["get_data"]

    async def get_data(comm, keys=(), **options):
        nbytes = sum(dask_worker.data[key].nbytes for key in keys if key in dask_worker.data)
        for pause in link.pauses(nbytes / rate):
            await asyncio.sleep(pause)
        return await send(comm, keys, **options)

    dask_worker.handlers["get_data"] = get_data


def rehearse(client, factor, n, workers, times):
    """The seconds from the call to the persisted factor."""
    tasks, _ = steps(factor, n, workers, times)
    settle(client, [])
    with planning_for(workers):
        building, f = timed(lambda: factor(da.empty((n, n), chunks=n // 2)))
    real, graph = dict(f.__dask_graph__()), {}
    for x in tasks:
        inputs = (TaskRef(y.key) for y in x.inputs)
        graph[x.key] = Task(x.key, compute, x.seconds, x.nbytes, real[x.key].args[1], *inputs)
    kept = [x.key for x in tasks if x.kept]
    return building + timed(lambda: wait(client.get(graph, kept, sync=False)))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=FACTORS, default=["cholesky", "lu"])
    parser.add_argument("--n", type=int, default=196_608)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--link", type=float, default=100, help="in GB/s")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    times, costs = KernelTimes(), Costs(options.link * 1e9, **overheads.load())
    with dask.config.set({"mgsolve.device": "cpu"}):
        client = mg.cluster(n_workers=options.workers, threads_per_worker=2, memory_limit=0)
    with client:
        client.run(slow_down_link, costs.link_rate)
        for name in options.only:
            (alone,), _ = steps(FACTORS[name], options.n, 1, times)
            tasks, _ = steps(FACTORS[name], options.n, options.workers, times)
            model = Replay(tasks, options.workers, costs).run()
            job = FACTORS[name], options.n, options.workers, times
            found = statistics.median(rehearse(client, *job) for _ in range(options.repeats))
            ideal = alone.seconds / options.workers
            print(
                f"{name}, n = {options.n:,}, {options.workers} workers, both predictions: "
                f"model {model:.2f} s, {ideal / model:.0%}; "
                f"rehearsal {found:.2f} s, {ideal / found:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    from benchmarks.scaling_model import rehearsal  # Workers must find GPU by its module's name.

    rehearsal.main()

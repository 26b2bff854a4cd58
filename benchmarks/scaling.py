"""Measure Cholesky and LU on 1, 2, 4 and more of this machine's GPUs, beside the model's times.

python -m benchmarks.scaling

With --one-card, two workers share one GPU over UCX. That tests transfers and placement, and says
nothing about scaling.
"""

import argparse
import statistics
import subprocess
import sys
from contextlib import contextmanager

import numpy as np

import mgsolve as mg
from benchmarks.beyond_memory import CHUNK, factorizations
from benchmarks.blocked import CASES, backward_error, matrix
from benchmarks.scaling_model import overheads
from benchmarks.scaling_model.graph import steps
from benchmarks.scaling_model.kernels import KernelTimes
from benchmarks.scaling_model.replay import Costs, Replay


@contextmanager
def cluster(workers, one_card):
    if not one_card:
        with mg.cluster(n_workers=workers) as client:
            yield client
        return
    with mg.cluster(n_workers=1, protocol="ucx") as client:
        command = sys.executable, "-m", "dask", "cuda", "worker", client.scheduler.address
        command += "--nthreads", "2", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
        others = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(workers - 1)]
        try:
            client.wait_for_workers(workers, timeout=120)
            yield client
        finally:
            for process in others:
                process.terminate()
                process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--n", type=int, help="the order; one GPU should hold the factor")
    parser.add_argument("--link", type=float, default=100, help="GB/s, for the model")
    parser.add_argument("--one-card", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    gpus, alone = 2 if options.one_card else len(mg.devices()), {}
    for workers in sorted({gpus, *(1 << k for k in range(gpus.bit_length()))}):
        cards = 1 if options.one_card else workers
        with cluster(workers, options.one_card) as client:
            gpu = mg.devices(client)[0].gpu.name
            print(f"{workers} on {cards} × {gpu}, {client.scheduler.address}")
            for name in options.only:
                factor, n = CASES[name][0], options.n or CASES[name][1]
                f, times = factorizations(client, name, n, options.repeats)
                seconds, moved = statistics.median(times[1:]), mg.ledger()[-1].bytes_moved
                b = np.random.default_rng(0).standard_normal(n)
                error, f = backward_error(matrix(name, n, CHUNK), f.solve(b).compute(), b), None
                tasks, _ = steps(factor, n, workers, KernelTimes())
                costs = Costs(options.link * 1e9, **overheads.load())
                predicted = Replay(tasks, workers, costs, cards).run()
                efficiency = alone.setdefault(name, seconds) / seconds / cards
                print(
                    f"  {name}, n = {n:,}: {seconds:.2f} s (predicted {predicted:.2f} s), "
                    f"efficiency {efficiency:.2f}, {moved / 1e9:.1f} GB moved, "
                    f"backward error {error:.1e}",
                    flush=True,
                )


if __name__ == "__main__":
    main()

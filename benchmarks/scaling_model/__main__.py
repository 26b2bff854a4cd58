"""Predict the times of blocked factorizations on 1 to 64 GPUs. None of this is a measurement.

python -m benchmarks.scaling_model
"""

import argparse
import itertools

from benchmarks.scaling_model import overheads
from benchmarks.scaling_model.graph import FACTORS, steps
from benchmarks.scaling_model.kernels import KernelTimes
from benchmarks.scaling_model.replay import Costs, Replay


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=FACTORS, default=list(FACTORS))
    parser.add_argument("--n", type=int, default=196_608)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--links", type=float, nargs="+", default=[100, 30], help="in GB/s")
    parser.add_argument("--tiles", type=int, nargs="+", default=["auto"])
    parser.add_argument("--one-card", action="store_true", help="the workers share one GPU")
    options = parser.parse_args()
    times, dask = KernelTimes(), overheads.load()
    print(f"Predictions for n = {options.n:,} in float64, from kernels on {times.measured['gpu']}.")
    print("Efficiency is against one GPU with memory enough, and the planner's tiles for it.")
    for name in options.only:
        (alone,), _ = steps(FACTORS[name], options.n, 1, times)
        for workers, tile in itertools.product(options.workers, options.tiles):
            tasks, size = steps(FACTORS[name], options.n, workers, times, tile)
            row = f"{name:>8} {workers:>3} workers, tiles of {size:>6,}, {len(tasks):>6,} tasks:"
            for rate in options.links:
                cards = 1 if options.one_card else workers
                replay = Replay(tasks, workers, Costs(rate * 1e9, **dask), cards)
                seconds = replay.run()
                row += (
                    f" {seconds:6.2f} s, {alone.seconds / cards / seconds:4.0%} at {rate:g} GB/s;"
                )
            print(row, f"{replay.peak_bytes / 1e9:.0f} GB on a worker", flush=True)


if __name__ == "__main__":
    main()

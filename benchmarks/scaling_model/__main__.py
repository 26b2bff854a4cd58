"""Predict the times of blocked factorizations on 1 to 64 GPUs. None of this is a measurement.

python -m benchmarks.scaling_model
"""

import argparse
import itertools

import mgsolve as mg
from benchmarks.scaling_model.graph import steps
from benchmarks.scaling_model.kernels import KernelTimes
from benchmarks.scaling_model.replay import Costs, Replay

FACTORS = {"cholesky": mg.Cholesky, "lu": mg.LU, "qr": mg.QR}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=FACTORS, default=list(FACTORS))
    parser.add_argument("--n", type=int, default=196_608)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--links", type=float, nargs="+", default=[100, 30], help="in GB/s")
    parser.add_argument("--tiles", type=int, nargs="+", default=["auto"])
    parser.add_argument("--one-card", action="store_true", help="the workers share one GPU")
    options = parser.parse_args()
    times = KernelTimes()
    print(f"Predictions for n = {options.n:,} in float64, from kernels on {times.measured['gpu']}.")
    print("Efficiency is against one GPU with memory enough, and the planner's tiles for it.")
    for name in options.only:
        alone, _ = steps(FACTORS[name], options.n, 1, times)
        base = Replay(alone, 1, Costs(1)).run()
        for workers, tile in itertools.product(options.workers, options.tiles):
            tasks, size = steps(FACTORS[name], options.n, workers, times, tile)
            print(
                f"{name:>8} {workers:>3} workers, tiles of {size:>6,}, {len(tasks):>6,} tasks:",
                end="",
            )
            for rate in options.links:
                cards = 1 if options.one_card else workers
                seconds = Replay(tasks, workers, Costs(rate * 1e9), cards).run()
                print(f" {seconds:7.2f} s, {base / cards / seconds:4.0%} at {rate:g} GB/s;", end="")
            print(flush=True)


if __name__ == "__main__":
    main()

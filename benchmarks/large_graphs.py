"""The time to build blocked graphs for a matrix of a million rows. It needs no GPU.

python -m benchmarks.large_graphs
"""

import itertools

import dask.array as da

import mgsolve as mg
from benchmarks.common import timed
from benchmarks.scaling_model.graph import planning_for

N = 1_000_000
CALLS = {
    "Cholesky": lambda a, b: mg.Cholesky(a),
    "LU": lambda a, b: mg.LU(a),
    "QR": lambda a, b: mg.QR(a),
    "solve": mg.solve,
    "solve, positive": lambda a, b: mg.solve(a, b, assume_a="pos"),
    "solve_triangular": mg.solve_triangular,
    "QR.solve": lambda a, b: mg.QR(a).solve(b),
}


def main():
    a, b = da.empty((N, N), chunks=20_000), da.empty(N, chunks=20_000)
    for (workers, gigabytes), (name, call) in itertools.product(
        [(8, 85), (128, 85)], CALLS.items()
    ):
        with planning_for(workers, gigabytes * 10**9):
            seconds, result = timed(lambda call=call: call(a, b))
        tasks = sum(map(len, result.__dask_graph__().layers.values()))
        print(f"{name:>16}, {workers:>3} workers: {tasks:>7,} tasks in {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()

"""Jobs with NumPy in and NumPy out, beside PyTorch, which copies up and down too.

python -m benchmarks.everyday --jobs host
"""

import statistics

import numpy as np

import mgsolve as mg
from benchmarks.common import timed

STACK = (1 << 22, 8, 8)  # 2 GiB
ORDER = 12288


def compare(label, name, arrays, repeats):
    """Print one row, for the function of this name in both libraries."""
    import torch

    def theirs():
        on_gpu = (torch.from_numpy(x).cuda() for x in arrays)
        return getattr(torch.linalg, name)(*on_gpu).cpu().numpy()

    def ours():
        return getattr(mg, name)(*arrays).compute()

    seconds, results = [], []
    for call in ours, theirs:
        call()
        results.append(call())
        seconds.append(statistics.median(timed(call)[0] for _ in range(repeats)))
    torch.cuda.empty_cache()
    error = abs(results[0] - results[1]).max() / abs(results[1]).max()
    print(
        f"{label:<24} {1e3 * seconds[0]:>8.1f} {1e3 * seconds[1]:>8.1f} {error:>8.0e}", flush=True
    )


def one_matrix(repeats, label):
    rng = np.random.default_rng(0)
    compare(label, "solve", (rng.random((ORDER, ORDER)), rng.random(ORDER)), repeats)


def without_cluster(repeats):
    rng = np.random.default_rng(0)
    a = rng.random(STACK)
    a += STACK[-1] * np.eye(STACK[-1])
    compare("stack, solve", "solve", (a, rng.random((*STACK[:-1], 1))), repeats)
    compare("stack, inv", "inv", (a,), repeats)
    del a
    one_matrix(repeats, "one matrix")

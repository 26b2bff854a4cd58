"""Large jobs through Dask with emulation on and off, beside one direct call of the library.

python -m benchmarks.emulation
python -m benchmarks.emulation --jobs lu:20000 cholesky:40000:complex64
"""

import argparse

import dask
import dask.array as da

import mgsolve as mg
from benchmarks.blocked import direct, matrix
from benchmarks.common import PeakMemory, median_time, one_worker, peak_in_use, resident, settle

# The kind of matrix, and the call. The first four have a peer in the libraries.
CALLS = {
    "cholesky": ("cholesky", mg.Cholesky),
    "lu": ("lu", mg.LU),
    "qr": ("lu", mg.QR),
    "matmul": ("lu", lambda a: mg.matmul(a, a)),
    "definite": ("cholesky", lambda a: mg.solve(a, da.ones(len(a)), assume_a="pos")),
    "solve": ("lu", lambda a: mg.solve(a, da.ones(len(a)))),
    "sides": ("lu", lambda a: mg.solve(a, a.T)),
    "inv": ("lu", mg.inv),
    "polar": ("lu", lambda a: mg.polar(a).u),
}
JOBS = [f"{name}:{n}" for name in ("cholesky", "lu") for n in (49152, 65536)]
JOBS += "qr:32768", "matmul:32768", "cholesky:32768:complex128", "cholesky:49152:float32"


def through_dask(client, call, a, repeats):
    """The seconds, and the peaks of the arrays and of the card, as multiples of the input."""
    settle(client, a, empty_pool=True)
    with PeakMemory(mg.devices(client)[0].gpu.uuid, interval=0.5) as peak:
        in_use = peak_in_use(client, a, lambda: call(a))  # This run is also the warm-up.
        seconds, _ = median_time(client, a, lambda: call(a), repeats, warm_ups=0)
    return seconds, in_use / a.nbytes, peak.bytes / a.nbytes


def report(client, job, options):
    name, n, dtype = [*job.split(":"), "float64"][:3]
    (kind, call), n, peer = CALLS[name], int(n), None
    settle(client, [], empty_pool=True)
    if name in list(CALLS)[:4]:
        peer = client.submit(direct, name, n, options.repeats, dtype).result()
        settle(client, [], empty_pool=True)
    a = resident(matrix(kind, n, options.chunk, dtype))
    line = f"{name} {n} {dtype}:" + (f" library {peer:.3f} s;" if peer else "")
    for setting in options.settings:
        with dask.config.set({"mgsolve.emulation": setting}):
            plan = mg.explain(call, a)
            seconds, in_use, card = through_dask(client, call, a, options.repeats)
        ratio = f", {peer / seconds:.2f}x" if peer else ""
        line += f" {'emulated' if plan.emulation else 'native'} {seconds:.3f} s{ratio}, memory"
        line += f" planned {plan.peak_bytes / a.nbytes:.2f}, in use {in_use:.2f}, card {card:.2f};"
    if name == "matmul" and options.dask:
        seconds = median_time(client, a, lambda: a @ a, options.repeats, synchronize=True)[0]
        line += f" dask.array {seconds:.3f} s"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", default=JOBS, help="as name:n or name:n:dtype")
    parser.add_argument("--settings", nargs="+", default=["auto", "off"])
    parser.add_argument("--dask", action="store_true", help="time dask.array's product too")
    parser.add_argument("--chunk", type=int, default=8192)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with one_worker() as client:
        for job in options.jobs:
            report(client, job, options)


if __name__ == "__main__":
    main()

"""Draw docs/performance.png from the tables in docs/performance.md.

python -m benchmarks.chart
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def table(heading):
    """The cells of the first table under ``heading``, without the rule below its first row."""
    text = re.search(rf"# {heading}\n.*?\n(\|.*?)\n\n", PAGE.read_text("utf-8"), re.S)[1]
    head, _, *rows = ([x.strip(" `") for x in row.split("|")[1:-1]] for row in text.splitlines())
    return head, rows


def ratio(cell):
    return float(cell.split()[-1].strip("×").replace(",", ""))


def stacks(axis):
    head, rows = table("Stacks of small matrices")
    sizes, *columns = zip(*rows, strict=True)
    for name, cells in zip(head[1:], columns, strict=True):
        axis.loglog(list(map(int, sizes)), list(map(ratio, cells)), "o-", label=name)
    axis.axhline(1, color="black", linewidth=0.8)
    axis.set_xticks([4, 8, 16, 32, 64, 128, 256], minor=False)
    for each in axis.xaxis, axis.yaxis:
        each.set_major_formatter("{x:,g}")
    axis.set(title="Stacks of n × n matrices", xlabel="n")
    axis.set(ylabel="times as fast as the best of CuPy, PyTorch and JAX")
    axis.legend(loc="upper center", ncols=3)
    axis.set_ylim(top=8000)


def one_matrix(axis):
    large, mixed = table("One large matrix")[1], table("Mixed precision")[1]
    groups = {
        "at full precision": {f"{row[0]}, {row[1]}": row[4].split()[0] for row in large},
        "solve in mixed precision, by condition": {row[0]: row[3] for row in mixed},
    }
    for label, cells in groups.items():
        bars = axis.barh(list(cells), list(map(ratio, cells.values())), label=label)
        axis.bar_label(bars, fmt="%.2f", padding=-28, color="white")
    axis.axvline(1, color="black", linewidth=0.8, zorder=0)
    axis.set(title="One large matrix, through Dask", xlabel="times as fast as NVIDIA's library")
    axis.invert_yaxis()
    axis.legend(loc="lower right", fontsize="small")


def main():
    figure = Figure(figsize=(13, 6), layout="constrained")
    for draw, axis in zip((stacks, one_matrix), figure.subplots(1, 2), strict=True):
        draw(axis)
    figure.suptitle("mgsolve on one H100 or H200")
    figure.savefig(PAGE.with_suffix(".png"), metadata={"Software": None})


if __name__ == "__main__":
    main()

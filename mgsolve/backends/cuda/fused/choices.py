"""Which stacks go to the fused kernels, and in what shape.

``choices.csv`` is written by ``benchmarks/tune.py``. A row serves the sizes above the previous
row's, up to its own. A team of 0 means that the blocked algorithms or the libraries were faster,
and they also take all that is larger than the last row. The shapes for the eigenvalues and
functions of general matrices follow from their sizes by a rule.
"""

import csv
import functools
import math
from importlib import resources
from typing import NamedTuple

import numpy as np

_LONGEST_SIDE = 512  # The templates' scaling leaves room for sums of this many squares.
_BYTES_PER_THREAD = 2048  # At more, shared memory holds too few threads to keep the GPU busy.
_BYTES_FOR_ONE_THREAD = 1400
_LARGEST_SCHUR = 128
_SCHUR_MATRICES = {"eig": 2, "principal": 3}

BUILT_ON = {
    **dict.fromkeys(("potrf", "posv", "jitter"), "cholesky"),
    **dict.fromkeys(("lu", "inverse"), "solve"),
    **dict.fromkeys(("polar", "rank", "pinv_by_svd"), "svd"),
    "pinv": "qr",
    "hegv": "eigh",
}
"""The templates that have no rows of their own, and whose rows each of them takes."""


class Shape(NamedTuple):
    """``team.cuh`` explains these, and ``panels.cuh`` and ``reflectors.cuh`` the ``blocking``."""

    team: int
    threads: int
    blocking: int
    resident: int = 2


@functools.cache
def table() -> dict[tuple[str, str], dict[int, Shape]]:
    """Read the shapes, keyed by routine and name of dtype, and then by ascending size."""
    found: dict[tuple[str, str], dict[int, Shape]] = {}
    text = (resources.files(__package__) / "choices.csv").read_text("utf-8")
    for row in csv.DictReader(text.splitlines()):
        shape = Shape(*(int(row[field]) for field in Shape._fields))
        found.setdefault((row["routine"], row["dtype"]), {})[int(row["n"])] = shape
    return found


def fewest(routine: str, m: int, n: int) -> int:
    """Say how many matrices of this size it takes for a kernel to be worth compiling."""
    if m * n <= 32**2 and routine in ("eigh", "svd", "eig", "expm", "principal"):
        return 1
    return 2 if m * n <= 128**2 else 16


def choose(routine: str, dtype: np.dtype, m: int, n: int) -> Shape | None:
    """Return the kernel's shape for m×n matrices, or None if no fused kernel should take them.

    A rectangle counts as a square with as many entries.
    """
    if routine == "expm":
        return _for_expm(dtype, n)
    if routine in _SCHUR_MATRICES:
        return _for_schur(routine, dtype, n)
    routine = BUILT_ON.get(routine, routine)
    rows = table()[routine, dtype.name].items()
    shape = next((shape for size, shape in rows if m * n <= size**2), None)
    if shape is None or shape.team == 0 or max(m, n) > _LONGEST_SIDE:
        return None
    if routine == "qr":  # It has work for only one thread in each column.
        needed = max(n, m * n * dtype.itemsize / _BYTES_PER_THREAD, 2)
        if m > n and (team := 1 << math.ceil(math.log2(needed))) < shape.team:
            return shape._replace(team=team, threads=max(team, 32))
    return shape


def _for_expm(dtype: np.dtype, n: int) -> Shape | None:
    """The smallest square of threads whose registers hold four matrices."""
    side = 1 << (-(-n // (3 if dtype.itemsize > 8 else 4)) - 1).bit_length()
    return Shape(side**2, max(side**2, 64), side) if side <= 16 else None


def _for_schur(routine: str, dtype: np.dtype, n: int) -> Shape | None:
    """A thread for each matrix while shared memory holds enough of them, and then a warp."""
    matrices = _SCHUR_MATRICES[routine] * (2 if routine == "principal" and dtype.kind == "f" else 1)
    alone = matrices * n * n * dtype.itemsize <= _BYTES_FOR_ONE_THREAD
    return Shape(1 if alone else 32, 32, 1, resident=8) if n <= _LARGEST_SCHUR else None


def constants(shape: Shape, m: int, n: int, shared_bytes: int) -> dict[str, int]:
    """Return the macros of every fused template, leaving some room for static shared memory."""
    sizes = {name.upper(): value for name, value in shape._asdict().items()}
    return {"M": m, "N": n, **sizes, "SHARED_BYTES": shared_bytes - 512}


def width(n: int, rhs: int) -> int:
    """Choose how many right-hand sides a kernel takes at a time, among few, to compile few."""
    return 1 if rhs == 1 else min(max(n, 2), 4 if n <= 32 else 8)

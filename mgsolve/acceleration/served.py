"""Which operands mgsolve takes over. A call with any other is left to Dask."""

import math
from typing import Any

import dask.array as da
import numpy as np

from mgsolve import operands
from mgsolve.backends.protocol import on_gpu


def serves(*values: Any, table: bool = False) -> bool:
    """Are all of these dense and in a dtype of LAPACK's, and is at least one a Dask array?

    The sizes of their matrices must be known, except for the number of rows of a ``table``.
    """
    lazy = [x for x in values if isinstance(x, da.Array)]
    table = table and isinstance(values[0], da.Array) and operands.is_table(values[0])
    known = table or not any(math.isnan(sum(x.shape[-2:])) for x in lazy)
    return bool(lazy) and known and all(map(_is_dense, values))


def _is_dense(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return True
    chunk = value._meta if isinstance(value, da.Array) else value
    plain = type(chunk) in (np.ndarray, np.memmap) or on_gpu(chunk)
    return plain and (value.dtype.kind in "biu" or value.dtype.char in "fdFD")

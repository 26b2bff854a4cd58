"""Solve a stack of systems by LU, a slice at a time, so that the factors fit in scratch memory."""

import math
from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary.copies import blank, copy_into
from mgsolve.backends.cuda.auxiliary.scaling import rhs_in_range, scale_into_range
from mgsolve.backends.cuda.libraries import lu
from mgsolve.backends.cuda.runtime.memory import KEPT_BYTES
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack, empty
from mgsolve.backends.cuda.trsm import trsm
from mgsolve.backends.protocol import Array


def gesv(resources: Resources, a: Array, b: Array, dtype: Any) -> tuple[Array, Array]:
    """Screen and scale ``a``, and return a⁻¹b and info, with NaN for a failure."""
    total, (n, k) = math.prod(a.shape[:-2]), b.shape[-2:]
    x, info = empty((total, n, k), dtype), cupy.zeros(total, np.int32)
    stacks = a.reshape(total, n, n), b.reshape(total, n, k), x, info
    length = max(KEPT_BYTES // (max(n, 1) ** 2 * x.itemsize), 1)
    device, temporary = resources.device, resources.scratch.array
    for start in range(0, total if n else 0, length):
        matrices, rhs, out, codes = (y[start : start + length] for y in stacks)
        factor = temporary("factor", matrices.shape, dtype).swapaxes(-1, -2)
        pivots = temporary("pivots", factor.shape[:-1], np.int32)
        order = temporary("order", factor.shape[:-1], np.int32)
        copy_into(device, factor, matrices, info=codes)
        scales = scale_into_range(resources, factor)
        lu.getrf(resources, Stack(factor), pivots, codes, keep_singular=False)
        lu.order_rows(device, order, pivots)
        copy_into(device, out, rhs, order=order)
        with rhs_in_range(resources, out, scales):
            trsm(resources, factor, out, unit=True)
            trsm(resources, factor, out, lower=False)
    blank(device, x, info)
    x = x.swapaxes(-1, -2).reshape(*b.shape[:-2], k, n).swapaxes(-1, -2)
    return x, info.reshape(a.shape[:-2])

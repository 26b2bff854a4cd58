"""Sums of magnitudes, which give a matrix's 1-norm and show whether it is finite."""

from collections.abc import Sequence
from typing import get_args

import cupy
import numpy as np

from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.launch import block_size, launch
from mgsolve.backends.cuda.runtime.stack import Stack, empty
from mgsolve.backends.protocol import Array, Part

_PARTS = get_args(Part)
_SEGMENT = 16384
_MOST_TERMS = 5


def column_sums(device: Device, a: Array, part: Part = "full", *, transpose: bool = False) -> Array:
    """Sum the magnitudes down the columns of ``part``, or along its rows, in float64."""
    x = Stack(a)
    lines, length, stride = (x.m, x.n, x.across) if transpose else (x.n, x.m, x.down)
    segments = -(-length // _SEGMENT) or 1
    sums = cupy.empty((*a.shape[:-2], segments, lines), np.float64)
    team = device.warp_size if length > 64 else 1
    threads = block_size(device)
    launch(
        *(device, "auxiliary/sums.line_sums", x.dtype, sums, x, x.count, lines, length),
        *(_PARTS.index(part), transpose, team, stride == 1, segments),
        items=sums.size,
        per_block=threads // team,
        shared=8 * threads,
    )
    return sums.sum(-2) if segments > 1 else sums.reshape(*a.shape[:-2], lines)


def scaled_sum(device: Device, terms: Sequence[Array], weights: Array) -> Array:
    """Return Σ weight · term, plus the last of each matrix's weights times I."""
    out, (m, n) = empty(terms[0].shape, terms[0].dtype), terms[0].shape[-2:]
    stacks = [Stack(x) for x in terms]
    stacks += stacks[:1] * (_MOST_TERMS - len(terms))
    arguments = out, *stacks, len(terms), cupy.ascontiguousarray(weights), stacks[0].count, m, n
    launch(device, "auxiliary/sums.scaled_sum", out.dtype, *arguments, items=out.size)
    return out

"""C = A B, for a user's matrices."""

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels import dense, gathering
from mgsolve.kernels.fused import try_fused

_FAN_IN = 8


def of_tiles(A: Tiles, B: Tiles, pairs: int, placed: bool) -> Tiles:
    """Each call sums this many ``pairs``. Unless ``placed``, it runs where they lie."""
    C = Tiles(A.rows, B.columns, A.dtype, placed=placed)
    runs = gathering.runs(range(A.count), pairs)
    for i in range(len(A.row_spans)):
        shared = [gathering.share(A[i, 0]) for _ in runs]
        for j in range(B.count):
            parts = []
            for run, own in zip(runs, shared, strict=True):
                operands = (x for k in run for x in (A[i, k], B[k, j]))
                C[i, j] = dense.product(("NN",) * len(run), *operands, shared=own)
                parts.append(C[i, j])
            while len(parts) > 1:
                for first in range(0, len(parts), _FAN_IN):
                    C[i, j] = parts[first // _FAN_IN] = dense.add(*parts[first : first + _FAN_IN])
                del parts[-(-len(parts) // _FAN_IN) :]
    return C


def of_stacks(a: Array, b: Array) -> Array:
    """The products of two stacks of one dtype, whose batch axes broadcast. It is row-major."""
    backend = backend_of(a)
    if b.ndim == 2 and a.ndim > 2 and a.flags.c_contiguous and a.size:
        return of_stacks(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[-1])
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (backend.xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    if fused := try_fused("matmul", a, b):
        return fused[0]
    return backend.matmul(b, a, transa="T", transb="T").swapaxes(-1, -2)

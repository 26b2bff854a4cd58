"""V f(w) Vᴴ, from the eigenvalues and vectors of a Hermitian matrix."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mgsolve.algorithms import matmul, pblas
from mgsolve.backends import backend_of, move
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import Ref, kernel
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.tiles import adjoint_view


def apply(F: Any, f: Callable[[Array], Array], dtype: np.dtype, gpu: bool) -> Tiles:
    """The result has this ``dtype``. ``f`` is given a CuPy array if ``gpu``, and else NumPy's."""
    V, n, values = F.V, F.V.rows[-1], _call(F.w, f, dtype, gpu)
    like = replace(V, dtype=dtype)
    W = pblas.each(like, lambda i, j: _times(V[i, j], values, V.columns[j]))
    if len(V.values) > 1 or type(values) is Ref:
        return pblas.product(W, V, "NC")
    right = backend_of(values).cast(adjoint_view(V[0, 0]), dtype)
    return like.holding(matmul.of_stacks(W[0, 0], right), n, n)


@kernel(small=True)
def _call(w: Array, f: Callable[[Array], Array], dtype: np.dtype, gpu: bool) -> Array:
    values = f(move(w, gpu).copy())
    if np.shape(values) != w.shape:
        raise ValueError(
            f"f turned eigenvalues of shape {w.shape} into a result of shape {np.shape(values)}; "
            "pass a function that acts on each entry alone, such as np.sqrt."
        )
    backend = backend_of(w)
    return backend.cast(backend.adopt(values), dtype)


@kernel()
def _times(v: Array, values: Array, left: int) -> Array:
    return v * values[..., None, left : left + v.shape[-1]]

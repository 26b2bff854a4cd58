"""Call a whole routine on a stack by its name."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mgsolve.backends.host import orthogonal_stacks, principal, square_stacks
from mgsolve.backends.host.screening import OutOfRange
from mgsolve.backends.protocol import Array

_LARGEST_SINGLE = 256  # NumPy computes single precision in double, which costs more above this.

_ROUTINES: dict[str, Callable[..., Any]] = {
    "cholesky": square_stacks.cholesky,
    "det": square_stacks.det,
    "eigh": orthogonal_stacks.eigh,
    "full_svd": orthogonal_stacks.full_svd,
    "lu": square_stacks.lu,
    "pinv_adjoint": orthogonal_stacks.pinv_adjoint,
    "polar": orthogonal_stacks.polar,
    "posv": square_stacks.posv,
    "principal": principal.principal,
    "qr": orthogonal_stacks.qr,
    "rank": orthogonal_stacks.rank,
    "solve": square_stacks.solve,
    "substitute": square_stacks.substitute,
    "svd": orthogonal_stacks.svd,
    "transposed_inverse": square_stacks.transposed_inverse,
}


def try_fused(routine: str, arrays: tuple[Array, ...], dtype: Any = None, **options: Any) -> Any:
    """Return the routine's results, or None if the matrices are better taken one by one.

    They are if there is only one, if one needs scaling, or if an iteration does not converge.
    """
    batch, count = arrays[0].shape[:-2], math.prod(arrays[0].shape[:-2])
    alike = all(x.size and x.shape[:-2] == batch for x in arrays)
    single = np.finfo(dtype or arrays[0].dtype).bits == 32
    large = single and min(arrays[0].shape[-2:]) > _LARGEST_SINGLE
    # LAPACK has no routine for a matrix function that could take them one by one.
    singly = (count < 2 or large) and routine != "principal"
    if routine not in _ROUTINES or singly or not alike:
        return None
    with np.errstate(all="ignore"):
        flat = (np.asarray(x, dtype).reshape(count, *x.shape[-2:]) for x in arrays)
        try:
            results = _ROUTINES[routine](*flat, **options)
        except (OutOfRange, np.linalg.LinAlgError):
            return None
    return results and tuple(x.reshape(batch + x.shape[1:]) for x in results)

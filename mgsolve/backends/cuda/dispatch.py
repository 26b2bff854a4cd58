"""Call a whole routine on a stack by its name: fused if it can be, and otherwise blocked."""

import functools
from collections.abc import Callable
from typing import Any

import cupy

from mgsolve.backends.cuda.blocked import eigh
from mgsolve.backends.cuda.blocked import routines as blocked
from mgsolve.backends.cuda.fused import matmul, regression, routines
from mgsolve.backends.cuda.libraries import batched_eigh
from mgsolve.backends.cuda.runtime import streams
from mgsolve.backends.cuda.runtime.bindings import guarded
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.protocol import Array

Routine = Callable[..., Any]

_ONE_LAUNCH: dict[str, Routine] = {
    "cholesky": routines.cholesky,
    "det": routines.det,
    "determinant": routines.determinant,
    "eig": routines.eig,
    "eigh": routines.eigh,
    "expm": routines.expm,
    "geqrf": routines.geqrf,
    "hegv": routines.hegv,
    "jitter": routines.jitter,
    "lu": routines.lu,
    "matmul": matmul.matmul,
    "pinv_adjoint": routines.pinv_adjoint,
    "polar": routines.polar,
    "posv": routines.posv,
    "principal": routines.principal,
    "qr": routines.qr,
    "rank": routines.rank,
    "regression": regression.regression,
    "solve": routines.solve,
    "substitute": routines.substitute,
    "svd": routines.svd,
    "transposed_inverse": routines.transposed_inverse,
    "triangles": regression.triangles,
}
_OTHERWISE: dict[str, tuple[Routine, ...]] = {
    "cholesky": (blocked.cholesky,),
    "det": (blocked.det,),
    "eigh": (eigh.eigh, batched_eigh.solve),
    "lu": (blocked.lu,),
    "posv": (blocked.posv,),
    "solve": (blocked.solve,),
    "transposed_inverse": (blocked.transposed_inverse,),
}


def try_fused(
    resources: Resources, routine: str, arrays: tuple[Array, ...], options: dict[str, Any]
) -> Any:
    """Return the routine's results, or None if it declines or an array is empty or elsewhere."""
    if routine not in _ONE_LAUNCH:
        return None
    ordinal = resources.device.ordinal
    for x in arrays:
        if not (isinstance(x, cupy.ndarray) and x.size and x.data.device_id == ordinal):
            return None
    work = functools.partial(_first_willing, resources, routine, arrays, options)
    if cupy.cuda.runtime.getDevice() == ordinal:  # This is quicker than setting it.
        return guarded(routine, work)
    with cupy.cuda.Device(ordinal):
        return guarded(routine, work)


def _first_willing(
    resources: Resources, routine: str, arrays: tuple[Array, ...], options: dict[str, Any]
) -> Any:
    results = _ONE_LAUNCH[routine](resources, *arrays, **options)
    for other in _OTHERWISE.get(routine, ()):
        work = functools.partial(other, resources, *arrays, **options)
        results = results or streams.run(resources, work, wait=False)
    return results

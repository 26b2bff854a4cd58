"""Call a fused routine by its name, on the right GPU."""

import functools
from collections.abc import Callable
from typing import Any

import cupy

from mgsolve.backends.cuda.fused import routines
from mgsolve.backends.cuda.runtime.bindings import guarded
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.protocol import Array

ROUTINES: dict[str, Callable[..., routines.Results]] = {
    "cholesky": routines.cholesky,
    "determinant": routines.determinant,
    "eigh": routines.eigh,
    "geqrf": routines.geqrf,
    "lu": routines.lu,
    "qr": routines.qr,
    "solve": routines.solve,
    "substitute": routines.substitute,
    "svd": routines.svd,
}


def try_fused(
    resources: Resources, routine: str, arrays: tuple[Array, ...], options: dict[str, Any]
) -> routines.Results:
    """Return the routine's results, or None if it declines or an array is empty or elsewhere."""
    ordinal = resources.device.ordinal
    for x in arrays:
        if not (isinstance(x, cupy.ndarray) and x.size and x.data.device_id == ordinal):
            return None
    work = functools.partial(ROUTINES[routine], resources, *arrays, **options)
    if cupy.cuda.runtime.getDevice() == ordinal:  # This is quicker than setting it.
        return guarded(routine, work)
    with cupy.cuda.Device(ordinal):
        return guarded(routine, work)

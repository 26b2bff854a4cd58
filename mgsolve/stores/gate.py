"""The one way out: every public result passes here, with its matrices' info codes.

Because each chunk of a result depends on the codes, no slice of it can cull a failure away.
"""

from dataclasses import dataclass

import numpy as np

from mgsolve import errors
from mgsolve.backends import backend_of, move
from mgsolve.backends.protocol import Array
from mgsolve.errors import Cause
from mgsolve.flow.record import kernel
from mgsolve.kernels.broadcast import unfold
from mgsolve.kernels.status import blanked


@dataclass(frozen=True)
class Gate:
    """How one result is handed to the user."""

    errors: str
    """As users give it, "raise" or "nan", or ``AS_NUMPY``, or "ignore" for the codes themselves."""
    cause: Cause
    """What a positive code means."""
    allow_singular: bool
    """Is this result sound in spite of a positive code?"""
    dtype: np.dtype
    gpu: bool
    """Is the result a CuPy array?"""
    subject: str = "matrix"
    """What a message calls one member of the batch."""
    row_major: bool = False
    """Must the result be C-contiguous? A GPU transposes it far faster than the host would."""

    def __dask_tokenize__(self) -> str:
        return repr(self)  # Dask's own way with a dataclass takes several times as long.


@kernel()
def deliver(value: Array, info: Array, origin: tuple[int, ...], *, gate: Gate) -> Array:
    """``value`` as the user gets it. ``origin`` is this chunk's position in the whole batch."""
    value = _screen(value, info, origin, gate)
    result = move(value.astype(value.dtype, "C", copy=False) if gate.row_major else value, gate.gpu)
    return result if result.ndim or gate.gpu else result[()]  # NumPy gives scalars, too.


@kernel()
def deliver_item(results: tuple[Array, ...], item: int, *, gate: Gate) -> Array:
    """Deliver one of a lone matrix's ``results``, the last of which is its info."""
    return deliver(results[item], results[-1], (), gate=gate)


@kernel()
def deliver_shaped(x: Array, info: Array, shape: tuple[int, ...], *, gate: Gate) -> Array:
    """Deliver a lone matrix's solution, which may be wanted as a vector."""
    return deliver(x.reshape(shape), info, (), gate=gate)


@kernel()
def deliver_solution(
    x: Array,
    info: Array,
    origin: tuple[int, ...],
    batch: tuple[int, ...],
    k: int | None,
    *,
    gate: Gate,
) -> Array:
    """Deliver the folded solution of right-hand sides of shape ``(*batch, rows, k)``.

    If ``k`` is None, the right-hand side was a vector.
    """
    x = unfold(_screen(x, info, origin, gate), (*batch, x.shape[-2], 1 if k is None else k))
    return move(x[..., 0] if k is None else x, gate.gpu)


def _screen(value: Array, info: Array, origin: tuple[int, ...], gate: Gate) -> Array:
    xp = backend_of(value).xp
    value = backend_of(value).cast(xp.asarray(value), gate.dtype)
    if gate.errors == "ignore":
        return value
    if not info.any():
        return value
    failed = xp.asarray(info < 0 if gate.allow_singular else info != 0)
    if not failed.any():
        return value
    if gate.errors == errors.AS_NUMPY and (real := failed & xp.asarray(info > 0)).any():
        failed = real
    elif gate.errors != "raise":
        return value if _is_blank(value[failed]) else blanked(value, failed)
    failed, codes = move(failed, gpu=False), move(info, gpu=False)
    places = np.argwhere(failed)[: errors.LISTED_FAILURES] + np.array(origin, int)
    first = codes[failed][: errors.LISTED_FAILURES]
    indices = list(map(tuple, places.tolist()))
    raise errors.failure(indices, first, int(failed.sum()), gate.cause, gate.subject)


def _is_blank(results: Array) -> bool:
    """The fused kernels write NaN for a failure themselves, which saves a pass over the rest."""
    parts = (results.real, results.imag) if results.dtype.kind == "c" else (results,)
    return all((part != part).all() for part in parts)

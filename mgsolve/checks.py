"""Checks on shapes, dtypes and options, shared by the lazy and the eager interface."""

import functools
import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from mgsolve.errors import AS_NUMPY

_LAPACK_TYPES = "fdFD"


def option(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | int | np.integer | np.bool_) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is not an option; use one of {listed}.")


def flag(name: str, value: Any) -> bool:
    option(name, value, (True, False))
    return bool(value)


def not_negative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"{name}={value!r} is not an option; use a number that is 0 or more.")
    return float(value)


def errors(value: Any) -> None:
    if value is not AS_NUMPY:
        option("errors", value, ("raise", "nan"))


def precision(value: Any) -> None:
    option("precision", value, ("full", "mixed"))


def trans(value: Any) -> str:
    """LAPACK's letter, from the letter or from SciPy's number."""
    option("trans", value, ("N", "T", "C", 0, 1, 2))
    return value if isinstance(value, str) else "NTC"[int(value)]


def working_dtype(**operands: Any) -> np.dtype:
    """The dtype in which ``numpy.linalg`` would compute with these arrays."""
    dtypes: list[np.dtype] = []
    for name, operand in operands.items():
        dtype = operand.dtype
        if dtype.kind in "biu":
            dtypes.append(np.dtype(float))
        elif dtype.char in _LAPACK_TYPES:
            dtypes.append(np.dtype(dtype.char))
        else:
            raise TypeError(
                f"{name} has dtype {dtype}, in which LAPACK and cuSOLVER do not compute; convert "
                "it with .astype() to float32, float64, complex64 or complex128."
            )
    return functools.reduce(np.promote_types, dtypes)


def factor_dtype(a: Any, b: Any) -> np.dtype:
    """The dtype in which to factor ``a`` for ``b``: as precise as both, but real if ``a`` is."""
    both = working_dtype(a=a, b=b)
    return both if a.dtype.kind == "c" else np.finfo(both).dtype


def dense(name: str, array: Any) -> None:
    """Refuse the kinds of array whose plain values would mislead."""
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise TypeError(
            f"{name} has masked entries, and a factorization cannot skip them; fill them first, "
            "with dask.array.ma.filled or .filled()."
        )
    if "sparse" in type(array).__module__.split("."):
        raise TypeError(
            f"{name} is sparse, and mgsolve is for dense matrices; convert it, or each chunk, "
            "with .toarray() or .todense()."
        )


def matrices(name: str, shape: tuple[Any, ...], square: bool = False) -> None:
    if len(shape) < 2:
        raise np.linalg.LinAlgError(
            f"{name} has shape {shape}, but a matrix (m, n) or a stack (..., m, n) is needed; "
            "reshape it."
        )
    if square and shape[-2] != shape[-1]:
        raise np.linalg.LinAlgError(
            f"{name} has shape {shape}, but its matrices must be square; put the two matrix axes "
            "last, as (..., n, n)."
        )


def right_hand_side(a: tuple[Any, ...], b: tuple[Any, ...]) -> None:
    """Check the shape ``b`` against the shape ``a``. As in NumPy 2, only a 1-D b is a vector."""
    n = a[-2]
    if not b or b[-min(len(b), 2)] != n:
        hint = " For a stack of vectors, pass b[..., None]." if len(b) > 1 and b[-1] == n else ""
        raise ValueError(
            f"b has shape {b}, but a has shape {a}, so b must be ({n},) or (..., {n}, k).{hint}"
        )
    batches(a, b)


def batches(a: tuple[Any, ...], b: tuple[Any, ...]) -> None:
    """Check that the batch axes of these two shapes broadcast."""
    for ours, theirs in zip(a[-3::-1], b[-3::-1], strict=False):
        if 1 in (ours, theirs) or ours == theirs or (math.isnan(ours) and math.isnan(theirs)):
            continue
        unknown = math.isnan(ours + theirs)
        remedy = "call .compute_chunk_sizes() first" if unknown else "make each pair equal, or 1"
        raise ValueError(
            f"The batch axes of a, {a[:-2]}, and of b, {b[:-2]}, do not broadcast; {remedy}."
        )

"""The two ways in which a computation can fail, and the meaning of ``info`` codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

NOT_FINITE = -1
"""The ``info`` code of a matrix that holds NaN or inf in the part that is read."""

ILL_CONDITIONED = -2
"""The ``info`` code of a matrix whose estimated ``rcond`` is below the call's ``min_rcond``."""

AS_NUMPY = "raise unless not finite"
"""The ``errors`` of ``accelerate``, under which NaN or inf in a matrix gives NaN, as in NumPy."""

LISTED_FAILURES = 1000
"""How many positions an error or a report keeps, so that either stays small."""

Cause = str | tuple[str, ...]
"""What a positive code means: words with ``{}`` for the code, or words for each code from 1 on.

The former may have a second line, with advice.
"""


class LinAlgError(np.linalg.LinAlgError):
    """One or more matrices could not be factored or solved with. NumPy's error is its base class.

    Attributes
    ----------
    indices : list of tuples
        The positions of the first 1,000 failures in the whole batch. A lone matrix has ``()``.
    info : int32 array
        Their codes.

    Examples
    --------
    >>> try:
    ...     mg.inv([[[1.0]], [[0.0]]]).compute()
    ... except mg.LinAlgError as error:
    ...     print(error.indices, error.info)
    [(1,)] [1]
    """

    def __init__(
        self, message: str, indices: Sequence[tuple[int, ...]] = (), info: Any = ()
    ) -> None:
        super().__init__(message)
        self.indices = list(indices)
        self.info = np.asarray(info, np.int32)


class DeviceError(RuntimeError):
    """CUDA or one of its libraries failed, or no GPU can be used.

    Attributes
    ----------
    call, status : str
        What was tried, and what went wrong.
    gpu : str or None
        Where it happened. All three are plain text, so the error unpickles without CUDA.

    Examples
    --------
    >>> print(mg.DeviceError("cudaMalloc", "out of memory"))
    cudaMalloc failed: out of memory
    """

    def __init__(self, call: str, status: str, gpu: str | None = None) -> None:
        super().__init__(call, status, gpu)
        self.call = call
        self.status = status
        self.gpu = gpu

    def __str__(self) -> str:
        where = f" on {self.gpu}" if self.gpu else ""
        return f"{self.call} failed{where}: {self.status}"


class OutOfMemory(DeviceError):
    """An allocation failed, which may succeed once the caches are freed."""


def describe_code(code: int, cause: Cause) -> str:
    """Put a nonzero code into words. ``cause`` does so for a positive one."""
    if code == NOT_FINITE:
        return "holds NaN or inf"
    if code == ILL_CONDITIONED:
        return "is numerically singular: its estimated rcond is below min_rcond"
    return cause.partition("\n")[0].format(code) if isinstance(cause, str) else cause[code - 1]


def failure(
    indices: list[tuple[int, ...]], codes: Any, count: int, cause: Cause, subject: str = "matrix"
) -> LinAlgError:
    """The error for ``count`` failed matrices, of which ``indices`` and ``codes`` are the first."""
    first = int(codes[0])
    place = f" at {indices[0]}" if indices[0] else ""
    others = f" At least {count - 1:,} more failed: see .indices and .info." if count > 1 else ""
    advice = cause.partition("\n")[2] if isinstance(cause, str) and first > 0 else ""
    return LinAlgError(
        f"The {subject}{place} {describe_code(first, cause)} (info = {first}).{others}{advice} "
        'Mend the input, or pass errors="nan" to get NaN for those that fail and keep the rest.',
        indices,
        codes,
    )

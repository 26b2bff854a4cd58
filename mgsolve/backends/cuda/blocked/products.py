"""Batched products of blocks that are row-major or column-major."""

from mgsolve.backends.cuda.libraries import routines
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack


def multiply(
    resources: Resources,
    c: Stack,
    a: Stack,
    b: Stack,
    conjugated: str = "",
    subtract: bool = True,
) -> None:
    """Subtract a b from ``c``, or without ``subtract`` write it there.

    ``conjugated`` may name "a" or "b". For cuBLAS, that one's layout must not be c's.
    """
    operands = [(a, conjugated == "a"), (b, conjugated == "b")]
    if not c.column_major:
        c, operands = c.T, [(x.T, conjugate) for x, conjugate in operands[::-1]]
    (a, transa), (b, transb) = (_operand(*x) for x in operands)
    routines.gemm(resources, c, a, b, transa, transb, subtract)


def _operand(x: Stack, conjugate: bool) -> tuple[Stack, str]:
    if conjugate and x.dtype.kind == "c":
        return x.T, "C"
    return (x, "N") if x.column_major else (x.T, "T")

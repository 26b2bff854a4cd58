"""Out-of-place products through cuBLASLt."""

from __future__ import annotations

from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple

import numpy as np

from mgsolve.backends.cuda.runtime.bindings import (
    DATA_TYPE,
    OPERATION,
    call,
    cublas,
    failure,
    supports,
)
from mgsolve.backends.cuda.runtime.bindings import cublasLt as lt
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array

_BACKGROUND_SIDE = 2048
_COMPUTE_TYPES = {"f": "COMPUTE_32F", "d": "COMPUTE_64F", "i": "COMPUTE_32I"}


class _Operand(NamedTuple):
    """All that a plan depends on in one matrix."""

    m: int
    n: int
    across: int
    alignment: int
    kind: int

    @classmethod
    def of(cls, stack: Stack) -> _Operand:
        bits = stack.ptr | stack.across * stack.dtype.itemsize | 256
        return cls(stack.m, stack.n, stack.across, bits & -bits, DATA_TYPE[stack.dtype.char])


class _Plan:
    """Descriptors and an algorithm for one shape of product. ``found`` is false without one."""

    def __init__(
        self, handle: int, limit: int, dtype: np.dtype, trans: str, operands: tuple[_Operand, ...]
    ) -> None:
        kind = DATA_TYPE[dtype.char]
        compute = cublas.ComputeType[_COMPUTE_TYPES[dtype.char.lower()]]
        with ExitStack() as cleanup:

            def create(what: str, *arguments: Any) -> int:
                descriptor = call(getattr(lt, f"{what}_create"), *arguments)
                cleanup.callback(call, getattr(lt, f"{what}_destroy"), descriptor)
                return descriptor

            self.product = create("matmul_desc", compute, kind)
            self.layouts = [create("matrix_layout", x.kind, x.m, x.n, x.across) for x in operands]
            preference = create("matmul_preference")
            for letter, op in zip("AB", trans, strict=True):
                attribute = lt.MatmulDescAttribute[f"TRANS{letter}"]
                _set(lt.matmul_desc_set_attribute, self.product, attribute, OPERATION[op], "i4")
            wishes = {"MAX_WORKSPACE_BYTES": (limit, "u8")}
            for letter, operand in zip("ABCD", operands, strict=True):
                wishes[f"MIN_ALIGNMENT_{letter}_BYTES"] = operand.alignment, "u4"
            for name, value in wishes.items():
                attribute = lt.MatmulPreferenceAttribute[name]
                _set(lt.matmul_preference_set_attribute, preference, attribute, *value)
            self.choice, count = lt.MatmulHeuristicResult(), np.zeros(1, np.int32)
            answered = supports(
                lt.matmul_algo_get_heuristic,
                *(handle, self.product, *self.layouts, preference),
                *(1, self.choice.ptr, count.ctypes.data),
            )
            self.found = answered and bool(count[0])
            self._cleanup = cleanup.pop_all()

    def destroy(self) -> None:
        self._cleanup.close()


def _set(setter: Any, descriptor: int, attribute: int, value: int, kind: str) -> None:
    cell = np.array(value, kind)
    call(setter, descriptor, attribute, cell.ctypes.data, cell.nbytes)


def multiply(
    resources: Resources, c: Stack | None, a: Stack, b: Stack, out: Stack, trans: str
) -> bool:
    """Write c − op(a) op(b) to ``out``, or without c the product, for single matrices.

    It is False if cuBLASLt has no way to do it. A large product goes to the background stream, so
    that another thread's chain of short kernels need not wait for it.
    """
    signs, c = ((1, 0), out) if c is None else ((-1, 1), c)
    key = out.dtype, trans, tuple(map(_Operand.of, (a, b, c, out)))
    large = min(out.m, out.n) >= _BACKGROUND_SIDE
    with resources.in_background() if large else nullcontext(resources.stream) as stream:
        return _run(resources, key, signs, (a.ptr, b.ptr, c.ptr, out.ptr), stream)


def multiply_int8(resources: Resources, a: Array, b: Array, out: Array, stream: Any) -> None:
    """Write each matrix of b aᵀ to the int32 stack ``out``. All three are row-major.

    ``out`` is padded, and the memory of the operands must hold as many rows as it calls for.
    """
    (n, m), k = out.shape[1:], a.shape[-1]
    sides = (a, k, m), (b, k, n), (out, m, n), (out, m, n)
    operands = tuple(_Operand(x, y, x, 128, DATA_TYPE[own.dtype.char]) for own, x, y in sides)
    for i in range(len(out)):  # As a batch they would get a kernel that is a fifth slower.
        addresses = tuple(x.data.ptr + i * x.strides[0] for x in (a, b, out, out))
        if not _run(resources, (out.dtype, "TN", operands), (1, 0), addresses, stream):
            remedy = 'Set the Dask option mgsolve.emulation to "off".'
            raise failure("cublasLt.matmul", f"it has no int8 product for this GPU. {remedy}")


def _run(
    resources: Resources, key: Any, signs: tuple[int, int], addresses: tuple[int, ...], stream: Any
) -> bool:
    """Find the plan for ``key``, and multiply the A, B, C and D at these addresses by it."""
    plans = resources.plans
    plan = plans.get(key, lambda: _Plan(resources.cublaslt, plans.workspace_limit, *key))
    if plan.found:
        alpha, beta = (np.array(sign, key[0]) for sign in signs)
        workspace = resources.scratch.device("workspace", int(plan.choice.workspace_size))
        a, b, c, out = zip(addresses, plan.layouts, strict=True)
        plan.found = supports(
            lt.matmul,
            *(resources.cublaslt, plan.product, alpha.ctypes.data, *a, *b),
            *(beta.ctypes.data, *c, *out),
            plan.choice.ptr,  # The algorithm is the first member of the heuristic's result.
            *(workspace.data.ptr, workspace.size, stream.ptr),
        )
    return plan.found

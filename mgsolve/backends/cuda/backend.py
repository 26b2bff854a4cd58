"""The back-end protocol on CuPy arrays, with one Context's stream and handles."""

from __future__ import annotations

import functools
import gc
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, get_args

import cupy
import numpy as np

from mgsolve.backends.cuda import (
    casts,
    fused,
    halves,
    lu,
    products,
    qr,
    routines,
    spectral,
    tall_lu,
)
from mgsolve.backends.cuda.bindings import guarded
from mgsolve.backends.cuda.launch import block_per_matrix, block_size, launch
from mgsolve.backends.cuda.memory import KEPT_BYTES, Borrower, free_shared_caches, from_other_gpu
from mgsolve.backends.cuda.stack import Stack
from mgsolve.backends.protocol import Array, Part, T, on_gpu

if TYPE_CHECKING:
    from mgsolve.backends.cuda.context import Context

_PARTS = get_args(Part)
_ANY_DTYPE = np.dtype(np.float64)  # for the kernels that touch only integers
_BLANK_RUN = 256
_SEGMENT = 16384

_scale = cupy.ElementwiseKernel(
    "T a, R row, R column", "U y", "y = U(a * row * column)", "mgsolve_scale"
)


class CudaBackend:
    xp: Any = cupy
    reflector_block = 1024
    leaf = 512

    def __init__(self, context: Context) -> None:
        self._context = context
        self._device = context.device
        self._event = context._event

    def run(self, work: Callable[[], T], *, wait: bool) -> T:
        with cupy.cuda.Device(self._device.ordinal):
            name = getattr(work, "__name__", "a task")
            return guarded(f"A CUDA call in {name}", lambda: self._on_stream(work, wait))

    def _on_stream(self, work: Callable[[], T], wait: bool) -> T:
        stream, home = self._context.stream, cupy.cuda.get_current_stream()
        if home.ptr == stream.ptr:
            try:
                return work()
            finally:
                if wait:
                    stream.synchronize()
        borrower = Borrower(stream, home, self._event)
        borrower.follow_home()
        try:
            with stream, cupy.cuda.using_allocator(borrower):
                return work()
        finally:
            if wait:
                stream.synchronize()
            else:
                home.wait_event(stream.record(self._event))
            borrower.close()

    def free_caches(self) -> str:
        with cupy.cuda.Device(self._device.ordinal) as device:
            self._context.release()
            gc.collect()
            free_shared_caches()
            free_bytes, total = device.mem_info
        return f"{free_bytes / 2**30:.1f} of the GPU's {total / 2**30:.1f} GiB were free"

    def fused(self, routine: str, *arrays: Array, **options: Any) -> Any:
        ordinal = self._device.ordinal
        for x in arrays:
            if not (isinstance(x, cupy.ndarray) and x.size and x.data.device_id == ordinal):
                return None
        work = functools.partial(getattr(fused, routine), self._context, *arrays, **options)
        if cupy.cuda.runtime.getDevice() == ordinal:  # This is quicker than setting it.
            return guarded(routine, work)
        with cupy.cuda.Device(ordinal):
            return guarded(routine, work)

    def adopt(self, array: Array) -> Array:
        if not on_gpu(array):
            return cupy.asarray(array.astype(array.dtype.newbyteorder("="), copy=False))
        if array.device.id != self._device.ordinal and array.size:
            return from_other_gpu(array)
        return array

    def cast(self, a: Array, dtype: Any, *, conjugate: bool = False) -> Array:
        return casts.cast(a, dtype, conjugate)

    def lascl(self, a: Array, factors: Array, out: Array = None) -> Array:
        return casts.lascl(a, factors, out)

    def scale_into_range(self, a: Array, name: str = "a") -> Any:
        if not a.size:
            return None
        x = Stack(a)
        shifts = self._context._scratch.device(f"shifts of {name}", 4 * x.count)
        arguments, options = (x, shifts, x.count, x.m, x.n), block_per_matrix(self._device, x)
        launch(self._device, "rescale.scale_into_range", x.dtype, *arguments, **options)
        return shifts

    def rescale(self, a: Array, record: Any, power: float, *, upper: bool = False) -> None:
        if a.size and record is not None:
            x = Stack(a)
            arguments = x, record, x.count, x.m, x.n, round(2 * power), upper
            launch(self._device, "rescale.rescale", x.dtype, *arguments, items=x.count * x.n)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return cupy.empty((*shape[:-2], shape[-1], shape[-2]), dtype).swapaxes(-1, -2)

    def copy(
        self,
        a: Array,
        dtype: Any = None,
        *,
        part: Part = "full",
        info: Array = None,
        out: Array = None,
    ) -> Array:
        if out is None:
            out = self.empty(a.shape, a.dtype if dtype is None else dtype)
        self._copy(out, a, part, info)
        return out

    def permute(self, a: Array, order: Array, dtype: Any = None, *, inverse: bool = False) -> Array:
        out = self.empty(a.shape, a.dtype if dtype is None else dtype)
        if a.ndim == 2 and a.size and a.dtype == out.dtype and not inverse:
            self._gather(out, a, cupy.ascontiguousarray(order))
        else:
            self._copy(out, a, order=cupy.ascontiguousarray(order), inverse=inverse)
        return out

    def _gather(self, out: Array, a: Array, rows: Array) -> None:
        arguments, run = (Stack(out), Stack(a), *out.shape, rows), 8 * block_size(self._device)
        items = out.shape[0] * max(out.shape[1], 8)
        launch(self._device, "copy.gather_rows", a.dtype, *arguments, items=items, per_block=run)

    def _copy(
        self,
        out: Array,
        a: Array,
        part: Part = "full",
        info: Array = None,
        order: Array = None,
        inverse: bool = False,
    ) -> None:
        if out.shape != a.shape:
            raise ValueError(f"Cannot copy an array of shape {a.shape} to one of {out.shape}.")
        if a.size == 0:
            return
        x = Stack(casts.cast(a, out.dtype))
        head = x.dtype, Stack(out), x, x.count, x.m, x.n
        if order is None and x.down > x.across and min(x.m, x.n) > 32:
            tiles = x.count * -(-x.m // 32) * -(-x.n // 32)
            tail: tuple[Any, ...] = _PARTS.index(part), info
            launch(self._device, "copy.copy_transposing", *head, *tail, items=tiles, per_block=1)
        else:
            run = 8 * block_size(self._device)
            tail = run, _PARTS.index(part), info, order, inverse
            launch(self._device, "copy.copy_flat", *head, *tail, items=a.size, per_block=run)

    def column_sums(self, a: Array, part: Part = "full", *, transpose: bool = False) -> Array:
        x = Stack(a)
        lines, length, stride = (x.m, x.n, x.across) if transpose else (x.n, x.m, x.down)
        segments = -(-length // _SEGMENT) or 1
        sums = cupy.empty((*a.shape[:-2], segments, lines), np.float64)
        team = self._device.warp_size if length > 64 else 1
        threads = block_size(self._device)
        launch(
            *(self._device, "sums.line_sums", x.dtype, sums, x, x.count, lines, length),
            *(_PARTS.index(part), transpose, team, stride == 1, segments),
            items=sums.size,
            per_block=threads // team,
            shared=8 * threads,
        )
        return sums.sum(-2) if segments > 1 else sums.reshape(*a.shape[:-2], lines)

    def potrf(self, a: Array, info: Array) -> None:
        if a.size:
            routines.potrf(self._context, Stack(a), info)
            self._copy(a, a, "hermitian")  # cuSOLVER may use the other triangle as workspace.

    def getrf(self, a: Array, info: Array) -> Array:
        pivots = cupy.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
        if a.size:
            lu.getrf(self._context, Stack(a), pivots, info)
        return pivots

    def rough_getrf(self, a: Array, out: Array) -> Array:
        return tall_lu.getrf(self, a, out)

    def gesv(self, a: Array, b: Array, dtype: Any) -> tuple[Array, Array]:
        if results := self.fused("solve", a, b, dtype=dtype):
            return results
        total, (n, k) = math.prod(a.shape[:-2]), b.shape[-2:]
        x, info = self.empty((total, n, k), dtype), cupy.zeros(total, np.int32)
        stacks = a.reshape(total, n, n), b.reshape(total, n, k), x, info
        length = max(KEPT_BYTES // (max(n, 1) ** 2 * x.itemsize), 1)
        temporary = self._context._scratch.array
        for start in range(0, total if n else 0, length):
            matrices, sides, out, codes = (y[start : start + length] for y in stacks)
            factor = temporary("factor", matrices.shape, dtype).swapaxes(-1, -2)
            pivots = temporary("pivots", factor.shape[:-1], np.int32)
            order = temporary("order", factor.shape[:-1], np.int32)
            self._copy(factor, matrices, info=codes)
            scales = self.scale_into_range(factor)
            lu.getrf(self._context, Stack(factor), pivots, codes, keep_singular=False)
            self._order_rows(order, pivots)
            self._copy(out, sides, order=order)
            own = self.scale_into_range(columns := out.swapaxes(-1, -2)[..., None], "b")
            self.trsm(factor, out, unit=True)
            self.trsm(factor, out, lower=False)
            self.rescale(out, scales, 1)
            self.rescale(columns, own, -1)
        self.blank(x, info)
        x = x.swapaxes(-1, -2).reshape(*b.shape[:-2], k, n).swapaxes(-1, -2)
        return x, info.reshape(a.shape[:-2])

    def geqrf(self, a: Array) -> Array:
        tau = cupy.empty((*a.shape[:-2], min(a.shape[-2:])), a.dtype)
        if a.size and not self.fused("geqrf", a, tau):
            qr.geqrf(self._context, a, tau)
        return tau

    def shorten(self, ab: Array, n: int) -> Array:
        return qr.shorten(self._context, ab, n)

    def heevd(self, a: Array, info: Array, vectors: bool) -> Array:
        if a.size == 0:
            return a.real.sum(-1)
        flat = _one_batch_axis(a)
        v, w, _, codes = spectral.heevd(self._context, flat, vectors)
        if vectors and v is not flat:
            self._copy(flat, v)
        cupy.copyto(info, codes.reshape(info.shape), where=info == 0)
        return w.reshape(a.shape[:-1])

    def gesvd(self, a: Array, info: Array, vectors: bool) -> tuple[Array, Array, Array]:
        none = self.empty((*info.shape, 0, 0), a.dtype)
        if a.size == 0:
            return a if vectors else none, a.real.sum(-1), a if vectors else none
        u, s, vh, codes = spectral.gesvd(self._context, _one_batch_axis(a), vectors)
        cupy.copyto(info, codes.reshape(info.shape), where=info == 0)
        u, vh = (x.reshape(a.shape) if vectors else none for x in (u, vh))
        return u, s.reshape(a.shape[:-1]), vh

    def blank(self, a: Array, info: Array, *, singular: bool = True) -> None:
        size = a.shape[-2] * a.shape[-1]
        arguments = a, info, singular, info.size, size, _BLANK_RUN
        runs = info.size * -(-size // _BLANK_RUN)
        launch(self._device, "copy.blank", a.dtype, *arguments, items=runs)

    def permutation(self, pivots: Array, m: int) -> Array:
        order = cupy.empty((*pivots.shape[:-1], m), np.int32)
        self._order_rows(order, cupy.ascontiguousarray(pivots))
        return order

    def _order_rows(self, order: Array, pivots: Array) -> None:
        count, m = math.prod(order.shape[:-1]), order.shape[-1]
        launch(self._device, "pivots.count_rows", _ANY_DTYPE, order, count, m, items=order.size)
        arguments = order, pivots, count, m, pivots.shape[-1]
        launch(self._device, "pivots.swap_rows", _ANY_DTYPE, *arguments, items=count)

    def trsm(
        self,
        a: Array,
        b: Array,
        *,
        side: str = "left",
        lower: bool = True,
        trans: str = "N",
        unit: bool = False,
    ) -> None:
        # On the right side, x op(a) = b is op(a)ᵀ xᵀ = bᵀ.
        left = b if side == "left" else b.swapaxes(-1, -2)
        options = {"lower" if lower else "upper": "unit" if unit else "plain", "out": left}
        options |= {"transposed": (trans == "N") != (side == "left"), "conjugated": trans == "C"}
        if b.size and not self.fused("substitute", a, left, **options):
            triangles = products.readable(self._context, a, b.dtype)
            routines.trsm(self._context, triangles, Stack(b), side, lower, trans, unit)

    def gemm(
        self,
        c: Array,
        a: Array,
        b: Array,
        out: Array,
        *,
        transa: str = "N",
        transb: str = "N",
        terms: int = 0,
    ) -> None:
        if out.size and a.size:
            products.multiply(self._context, c, a, b, out, transa + transb, terms)
        else:
            self._copy(out, c)

    def shared(self, a: Array) -> Any:
        return halves.Shared(a)

    def matmul(
        self,
        a: Array,
        b: Array,
        *,
        transa: str = "N",
        transb: str = "N",
        terms: int = 0,
        out: Array = None,
    ) -> Array:
        if out is None:
            m, n = a.shape[-2 if transa == "N" else -1], b.shape[-1 if transb == "N" else -2]
            out = self.empty((*a.shape[:-2], m, n), np.result_type(a.dtype, b.dtype))
        if a.size and b.size:
            products.multiply(self._context, None, a, b, out, transa + transb, terms)
        else:
            out[...] = 0
        return out

    def herk(self, c: Array, a: Array) -> None:
        if a.size:
            products.herk(self._context, c, a)

    def scale(self, a: Array, rows: Array, columns: Array, dtype: Any) -> Array:
        rows, columns = (x.astype(a.dtype.char.lower(), copy=False) for x in (rows, columns))
        if abs(a.strides[-2]) >= abs(a.strides[-1]):
            return _scale(a, rows[..., None], columns[..., None, :], cupy.empty(a.shape, dtype))
        a = a.swapaxes(-1, -2)  # CuPy's threads run along the last axis.
        flipped = _scale(a, rows[..., None, :], columns[..., None], cupy.empty(a.shape, dtype))
        return flipped.swapaxes(-1, -2)


def _one_batch_axis(a: Array) -> Array:
    """A view of a whole array from ``empty``."""
    return a.swapaxes(-1, -2).reshape(-1, a.shape[-1], a.shape[-2]).swapaxes(-1, -2)

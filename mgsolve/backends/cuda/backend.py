"""The back-end protocol on CuPy arrays. Each method hands its work to a module below."""

import gc
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary import casts, copies, scaling, sums
from mgsolve.backends.cuda.blocked import cholesky, sizes, updates
from mgsolve.backends.cuda.dispatch import try_fused
from mgsolve.backends.cuda.gesv import gesv
from mgsolve.backends.cuda.int8.engine import CudaEngine
from mgsolve.backends.cuda.libraries import lu, products, qr, routines, spectral
from mgsolve.backends.cuda.libraries.geev import geev
from mgsolve.backends.cuda.low_precision import fp16_gemm, panel_lu
from mgsolve.backends.cuda.runtime import streams, transfers
from mgsolve.backends.cuda.runtime.memory import free_shared_caches, from_other_gpu
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack, empty
from mgsolve.backends.cuda.streaming_tsqr import streaming_tsqr
from mgsolve.backends.cuda.trsm import trsm
from mgsolve.backends.emulation import product as emulated
from mgsolve.backends.emulation.engine import Engine
from mgsolve.backends.math_mode import current_mode
from mgsolve.backends.protocol import Array, Part, T, on_gpu, product_shape
from mgsolve.backends.shared import UNSHARED, Sharing


class CudaBackend:
    """One thread's back end on one GPU. ``protocol.Backend`` says what the methods do."""

    xp: Any = cupy
    reflector_block = 1024
    diag_block = 512
    qdwh_order = 512

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self._device = resources.device
        self.int8: Engine = CudaEngine(resources)

    def run(self, work: Callable[[], T], *, wait: bool) -> T:
        return streams.run(self.resources, work, wait=wait)

    def free_caches(self) -> str:
        with cupy.cuda.Device(self._device.ordinal) as device:
            self.resources.release()
            gc.collect()
            free_shared_caches()
            free_bytes, total = device.mem_info
        return f"{free_bytes / 2**30:.1f} of the GPU's {total / 2**30:.1f} GiB were free"

    def fused(self, routine: str, *arrays: Array, **options: Any) -> Any:
        return try_fused(self.resources, routine, arrays, options)

    def adopt(self, array: Array) -> Array:
        if not on_gpu(array):
            return transfers.upload(array)
        if array.device.id != self._device.ordinal and array.size:
            return from_other_gpu(array)
        return array

    def cast(self, a: Array, dtype: Any, *, conjugate: bool = False) -> Array:
        return casts.cast(a, dtype, conjugate)

    def lascl(self, a: Array, factors: Array, out: Array = None) -> Array:
        return casts.lascl(a, factors, out)

    def scale_into_range(self, a: Array, name: str = "a") -> Any:
        return scaling.scale_into_range(self.resources, a, name)

    def rescale(self, a: Array, record: Any, power: float, *, upper: bool = False) -> None:
        scaling.rescale(self._device, a, record, power, upper=upper)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return empty(shape, dtype)

    def copy(
        self,
        a: Array,
        dtype: Any = None,
        *,
        part: Part = "full",
        info: Array = None,
        out: Array = None,
    ) -> Array:
        return copies.copy(self._device, a, dtype, part=part, info=info, out=out)

    def permute(self, a: Array, order: Array, dtype: Any = None, *, inverse: bool = False) -> Array:
        return copies.permute(self._device, a, order, dtype, inverse=inverse)

    def column_sums(self, a: Array, part: Part = "full", *, transpose: bool = False) -> Array:
        return sums.column_sums(self._device, a, part, transpose=transpose)

    def potrf(self, a: Array, info: Array) -> None:
        if sizes.is_stack(info.size, a.shape[-1]):
            cholesky.potrf(self.resources, a, info)
        elif a.size:
            routines.potrf(self.resources, Stack(a), info)
            # cuSOLVER may use the other triangle as workspace.
            copies.copy_into(self._device, a, a, "hermitian")

    def tplqt(self, lower: Array, v: Array, sign: int, info: Array) -> Array:
        return updates.tplqt(self._device, lower, v, sign, info)

    def tpmlqt(self, reflectors: Array, lower: Array, v: Array, sign: int) -> None:
        updates.tpmlqt(self._device, Stack(reflectors), Stack(lower), Stack(v), sign)

    def getrf(self, a: Array, info: Array) -> Array:
        pivots = cupy.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
        if a.size:
            lu.getrf(self.resources, Stack(a), pivots, info)
        return pivots

    def getrfnp(self, a: Array) -> Array:
        return lu.getrfnp(self._device, a)

    def low_precision_getrf(self, a: Array, out: Array) -> Array:
        return panel_lu.getrf(self.resources, a, out)

    def gesv(self, a: Array, b: Array, dtype: Any) -> tuple[Array, Array]:
        return gesv(self.resources, a, b, dtype)

    def geqrf(self, a: Array) -> Array:
        tau = cupy.empty((*a.shape[:-2], min(a.shape[-2:])), a.dtype)
        if a.size and not self.fused("geqrf", a, tau):
            qr.geqrf(self.resources, a, tau)
        return tau

    def streaming_tsqr(self, ab: Array, n: int) -> Array:
        return streaming_tsqr(self._device, ab, n)

    def heevd(self, a: Array, info: Array, vectors: bool) -> Array:
        if a.size == 0:
            return a.real.sum(-1)
        flat = _one_batch_axis(a)
        v, w, _, codes = spectral.heevd(self.resources, flat, vectors)
        if vectors and v is not flat:
            copies.copy_into(self._device, flat, v)
        cupy.copyto(info, codes.reshape(info.shape), where=info == 0)
        return w.reshape(a.shape[:-1])

    def geev(self, a: Array, info: Array, vectors: bool) -> tuple[Array, Array]:
        w, v, codes = geev(self.resources, _one_batch_axis(a), vectors)
        cupy.copyto(info, codes.reshape(info.shape), where=info == 0)
        return w.reshape(a.shape[:-1]), v.reshape(*info.shape, *v.shape[1:])

    def gesvd(self, a: Array, info: Array, vectors: bool) -> tuple[Array, Array, Array]:
        none = empty((*info.shape, 0, 0), a.dtype)
        if a.size == 0:
            return a if vectors else none, a.real.sum(-1), a if vectors else none
        u, s, vh, codes = spectral.gesvd(self.resources, _one_batch_axis(a), vectors)
        cupy.copyto(info, codes.reshape(info.shape), where=info == 0)
        u, vh = (x.reshape(a.shape) if vectors else none for x in (u, vh))
        return u, s.reshape(a.shape[:-1]), vh

    def blank(self, a: Array, info: Array, *, singular: bool = True) -> None:
        copies.blank(self._device, a, info, singular=singular)

    def permutation(self, pivots: Array, m: int) -> Array:
        order = cupy.empty((*pivots.shape[:-1], m), np.int32)
        lu.order_rows(self._device, order, cupy.ascontiguousarray(pivots))
        return order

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
        trsm(self.resources, a, b, side=side, lower=lower, trans=trans, unit=unit)

    def gemm(
        self,
        c: Array,
        a: Array,
        b: Array,
        out: Array,
        *,
        transa: str = "N",
        transb: str = "N",
        shared: Sharing = UNSHARED,
    ) -> None:
        if out.size and a.size:
            self._multiply(c, a, b, out, transa + transb, shared)
        else:
            copies.copy_into(self._device, out, c)

    def matmul(
        self,
        a: Array,
        b: Array,
        *,
        transa: str = "N",
        transb: str = "N",
        out: Array = None,
        shared: Sharing = UNSHARED,
    ) -> Array:
        if out is None:
            out = empty(product_shape(a, b, transa + transb), np.result_type(a.dtype, b.dtype))
        if a.size and b.size:
            self._multiply(None, a, b, out, transa + transb, shared)
        else:
            out[...] = 0
        return out

    def scaled_sum(self, terms: Sequence[Array], weights: Array) -> Array:
        return sums.scaled_sum(self._device, terms, weights)

    def herk(self, c: Array, a: Array) -> None:
        if a.size:
            products.herk(self.resources, c, a)

    def scale(self, a: Array, rows: Array, columns: Array, dtype: Any) -> Array:
        return scaling.scale(a, rows, columns, dtype)

    def _multiply(
        self, c: Array, a: Array, b: Array, out: Array, ops: str, shared: Sharing
    ) -> None:
        if not emulated.multiply(self.int8, c, [(a, b)], [ops], out, shared):
            fp16_gemm.multiply(self.resources, c, a, b, out, ops, current_mode(), shared[0])


def _one_batch_axis(a: Array) -> Array:
    """View a whole array from ``empty`` as a stack with one batch axis."""
    return a.swapaxes(-1, -2).reshape(-1, a.shape[-1], a.shape[-2]).swapaxes(-1, -2)

"""The steps of an emulated product on a GPU. ``emulation/engine.py`` says what they do."""

import functools
import math
from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.int8 import hopper
from mgsolve.backends.cuda.libraries import cublaslt
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.memory import temporary
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.emulation import gain
from mgsolve.backends.emulation.engine import Array, Block, aligned
from mgsolve.backends.emulation.moduli import system

_RESERVE = 1 / 8  # of the GPU's memory, which kept residues leave free
_COLUMNS = 128  # Each part of an operand is padded to a multiple of this many.
_NO_MATRIX = 0, 0, 0, 0  # a null View


class CudaEngine:
    """Where it is ``tiled`` the int8 products are our own, and elsewhere they are cuBLASLt's."""

    alignment = 256

    def __init__(self, resources: Resources) -> None:
        self._resources, self._device = resources, resources.device
        self.ratios = gain.ratios(self._device.compute_capability)
        self.tiled = self._device.compute_capability == (9, 0)
        self.block = (8192, 2048) if self.tiled else (4096, 1024)

    def upload(self, vector: np.ndarray) -> Array:
        return cupy.asarray(vector)

    def row_sums(self, parts: list[Array], weights: list[Array]) -> np.ndarray:
        sums = cupy.zeros((2, len(parts[0])))
        for x, own in zip(parts, weights, strict=True):
            options = {"items": len(x), "per_block": 16, "threads": 512}
            self._launch("row_sums", x.dtype, sums, Stack(x), own, *x.shape, **options)
        return sums.get()

    def split(self, parts: list[Array], weights: list[Array], scales: Array) -> Array:
        numbers = system(parts[0].dtype)
        out = temporary((numbers.signs, len(numbers.moduli), *self._padded(parts)), np.int8)
        self._to_int8("split", out, parts, weights, scales, out.strides[1], *_words(parts[0].dtype))
        return out

    def multiply(self, c: Array, a: Block, b: Block, out: Array) -> None:
        numbers, (m, n) = system(out.dtype), out.shape
        lead, columns = aligned(m, self.alignment), aligned(n, self.alignment)
        shape = numbers.signs, len(numbers.moduli), columns, lead
        products = temporary(shape, np.uint8 if self.tiled else np.int32)
        arguments = Stack(out), *(_NO_MATRIX if c is None else [Stack(c)]), products, lead, columns
        arguments += a.units, b.units, m, n, *_words(out.dtype)
        # The short kernels of another thread's panel may then pass these.
        with self._resources.in_background() as stream, stream:
            if self.tiled:
                hopper.multiply(self._device, numbers, a, b, products)
            for sign in () if self.tiled else range(numbers.signs):
                left, right = (x.residues[-1 - sign if x.conjugated else sign] for x in (a, b))
                cublaslt.multiply_int8(self._resources, left, right, products[sign], stream)
            self._launch("reconstruct", out.dtype, *arguments, items=lead * n // 4, threads=128)

    def magnitudes(self, parts: list[Array], weights: list[Array], scales: Array) -> Array:
        out = temporary((1, *self._padded(parts)), np.int8)
        out[:, len(scales) :] = 127  # These rows must not give the least product.
        self._to_int8("magnitudes", out, parts, weights, scales)
        return out

    def least_product(self, a: Array, b: Array) -> int:
        out = temporary((1, b.shape[1], a.shape[1]), np.int32)
        cublaslt.multiply_int8(self._resources, a, b, out, cupy.cuda.get_current_stream())
        return int(out.min())

    def has_room(self, nbytes: int) -> bool:
        pool, total = cupy.get_default_memory_pool(), self._device.total_memory
        if pool.used_bytes() + nbytes > (1 - _RESERVE) * total:
            return False
        cached = pool.free_bytes()  # Asking the driver takes far longer.
        return (
            nbytes <= cached or nbytes + _RESERVE * total <= cached + cupy.cuda.Device().mem_info[0]
        )

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def _to_int8(
        self, kernel: str, out: Array, parts: list[Array], weights: list[Array], *tail: Any
    ) -> None:
        left = 0
        for x, own in zip(parts, weights, strict=True):
            length = aligned(x.shape[1], _COLUMNS)
            arguments = out, out.shape[-1], left, Stack(x), *x.shape, length, own, *tail
            items = -(-len(x) // 16) * (length // _COLUMNS)
            self._launch(kernel, x.dtype, *arguments, items=items, per_block=1, threads=256)
            left += length

    def _padded(self, parts: list[Array]) -> tuple[int, int]:
        length = sum(aligned(x.shape[1], _COLUMNS) for x in parts)
        return aligned(len(parts[0]), self.alignment), length

    def _launch(self, kernel: str, dtype: np.dtype, *arguments: Any, **options: Any) -> None:
        options |= {"MODULI": len(system(dtype).moduli), "TILED": self.tiled}
        launch(self._device, f"int8/residues.{kernel}", dtype, *arguments, **options)


@functools.cache
def _words(dtype: np.dtype) -> list[int]:
    """The kernels' System, as the words of an argument."""
    numbers = system(dtype)
    moduli, reciprocal = np.array(numbers.moduli), 1 / math.prod(numbers.moduli)
    fields = moduli, 1 / moduli, numbers.roots, numbers.product, reciprocal, numbers.weights
    return np.concatenate([np.ravel(x) for x in fields]).view(np.int64).tolist()

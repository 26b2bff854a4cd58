"""The back-end protocol on NumPy arrays, through SciPy's LAPACK and BLAS."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from mgsolve.backends.emulation import product as emulated
from mgsolve.backends.emulation.engine import Engine
from mgsolve.backends.host import updates
from mgsolve.backends.host.dispatch import try_fused
from mgsolve.backends.host.residues import HostEngine
from mgsolve.backends.host.screening import blank, despite_failures
from mgsolve.backends.host.square_stacks import row_order
from mgsolve.backends.host.triangular import trsm
from mgsolve.backends.protocol import Array, Part, T, on_gpu, product_shape
from mgsolve.backends.scaling import any_unsafe, safe_scales
from mgsolve.backends.shared import UNSHARED, Sharing
from mgsolve.errors import NOT_FINITE

_SMALL_QR = 4096  # Up to this many entries, NumPy's copies cost less than a call for each matrix.


class HostBackend:
    xp: Any = np
    int8: Engine = HostEngine()
    reflector_block = 128
    diag_block = 0
    qdwh_order = 0

    def run(self, work: Callable[[], T], *, wait: bool) -> T:
        # A failed matrix travels on as NaN and inf beside the others; `info` reports it.
        with np.errstate(all="ignore"):
            return work()

    def free_caches(self) -> str:
        return "the host keeps none"

    def fused(self, routine: str, *arrays: Array, **options: Any) -> Any:
        return try_fused(routine, arrays, **options)

    def adopt(self, array: Array) -> Array:
        if not on_gpu(array):
            return np.asarray(array)
        from mgsolve.backends.cuda.runtime.transfers import download

        return download(array)

    def cast(self, a: Array, dtype: Any, *, conjugate: bool = False) -> Array:
        with np.errstate(over="ignore"):
            return (a.conj() if conjugate and a.dtype.kind == "c" else a).astype(dtype, copy=False)

    def lascl(self, a: Array, factors: Array, out: Array = None) -> Array:
        out = np.empty_like(a) if out is None else out
        np.multiply(a.real, factors, out=out.real)
        if a.dtype.kind == "c":  # A complex product would turn an infinite part into NaN.
            np.multiply(a.imag, factors, out=out.imag)
        return out

    def scale_into_range(self, a: Array, name: str = "a") -> Any:
        sizes = np.abs(a).max((-2, -1), initial=0).astype(float)
        if not any_unsafe(sizes, a.dtype):
            return None
        self.rescale(a, scales := safe_scales(np, sizes, a, (-2, -1)), 1)
        return scales

    def rescale(self, a: Array, record: Any, power: float, *, upper: bool = False) -> None:
        if record is not None:
            factors, (m, n) = record[..., None, None] ** power, a.shape[-2:]
            self.lascl(a, np.where(np.tri(m, n, -1), 1, factors) if upper else factors, a)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty((*shape[:-2], shape[-1], shape[-2]), dtype).swapaxes(-1, -2)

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
        np.copyto(out, a)
        _mask(out, part)
        if info is not None:
            info[~np.isfinite(out).all(axis=(-2, -1))] = NOT_FINITE
        return out

    def column_sums(self, a: Array, part: Part = "full", *, transpose: bool = False) -> Array:
        if part != "full":
            a = self.copy(a, part=part)
        axis = -1 if transpose else -2
        sums = np.abs(a).sum(axis, dtype=np.float64)
        if not np.isfinite(sums).all():
            sums[~np.isfinite(a).all(axis)] = np.nan
        return sums

    def potrf(self, a: Array, info: Array) -> None:
        if a.size == 0:
            return
        potrf = get_lapack_funcs("potrf", dtype=a.dtype)
        codes = np.empty(info.size, np.int32)
        for i, matrix in enumerate(_writable(a)):
            matrix[...], codes[i] = potrf(matrix, lower=True, clean=True, overwrite_a=True)
        # OpenBLAS lets a NaN pivot pass, where reference LAPACK stops at it.
        broken = np.isnan(a.diagonal(0, -2, -1)).reshape(info.size, -1)
        first = np.where(broken.any(-1), broken.argmax(-1) + 1, 0)
        _record(info, np.where((first > 0) & ((codes == 0) | (first < codes)), first, codes))

    tplqt, tpmlqt = staticmethod(updates.tplqt), staticmethod(updates.tpmlqt)

    def getrf(self, a: Array, info: Array) -> Array:
        steps = min(a.shape[-2:])
        pivots = np.empty((info.size, steps), np.int32)
        if a.size:
            getrf = get_lapack_funcs("getrf", dtype=a.dtype)
            codes = np.empty(info.size, np.int32)
            for i, matrix in enumerate(_writable(a)):
                matrix[...], pivots[i], codes[i] = getrf(matrix, overwrite_a=True)
            _record(info, codes)
        pivots[info.ravel() == NOT_FINITE] = np.arange(steps)
        return pivots.reshape(*info.shape, steps)

    def getrfnp(self, a: Array) -> Array:
        signs = np.empty(len(a))
        for k in range(len(a)):
            signs[k] = -np.copysign(1, a[k, k].real)
            a[k, k] -= signs[k]
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        return signs

    def low_precision_getrf(self, a: Array, out: Array) -> Array:
        return None

    def gesv(self, a: Array, b: Array, dtype: Any) -> tuple[Array, Array]:
        info = np.zeros(a.shape[:-2], np.int32)
        lu, x = self.copy(a, dtype, info=info), self.copy(b, dtype)
        scales, columns = self.scale_into_range(lu), x.swapaxes(-1, -2)[..., None]
        if x.size == 0:
            self.getrf(lu, info)
            return x, info
        own = None if scales is None else self.scale_into_range(columns)
        gesv = get_lapack_funcs("gesv", dtype=x.dtype)
        codes = np.empty(info.size, np.int32)
        for i, (matrix, side) in enumerate(zip(_writable(lu), _writable(x), strict=True)):
            _, _, side[...], codes[i] = gesv(matrix, side, overwrite_a=True, overwrite_b=True)
        _record(info, codes)
        self.rescale(x, scales, 1)
        self.rescale(columns, own, -1)
        self.blank(x, info)
        return x, info

    def geqrf(self, a: Array) -> Array:
        tau = np.empty((*a.shape[:-2], min(a.shape[-2:])), a.dtype)
        if a.size and a.dtype.char in "dD" and a.size > a.shape[-2] * a.shape[-1] <= _SMALL_QR:
            transposed, tau = np.linalg.qr(a, "raw")
            a[...] = transposed.mT
        elif a.size:
            geqrf, lwork = get_lapack_funcs("geqrf", dtype=a.dtype), 64 * a.shape[-1]
            for matrix, factors in zip(_writable(a), tau.reshape(-1, tau.shape[-1]), strict=True):
                matrix[...], factors[...], _, _ = geqrf(matrix, lwork, overwrite_a=True)
        return tau

    def streaming_tsqr(self, ab: Array, n: int) -> Array:
        return ab

    def heevd(self, a: Array, info: Array, vectors: bool) -> Array:
        w = np.empty((info.size, a.shape[-1]), np.finfo(a.dtype).dtype)
        if a.size:
            heevd = get_lapack_funcs("heevd" if a.dtype.kind == "c" else "syevd", dtype=a.dtype)
            codes, options = np.empty(info.size, np.int32), _spectral_options(a, vectors)
            for i, matrix in enumerate(_writable(a)):
                w[i], matrix[...], codes[i] = heevd(matrix, vectors, lower=True, **options)
            _record(info, codes)
        return w.reshape(a.shape[:-1])

    def geev(self, a: Array, info: Array, vectors: bool) -> tuple[Array, Array]:
        flat, codes = _readable(a), np.zeros(info.size, np.int32)
        found = despite_failures(np.linalg.eig if vectors else np.linalg.eigvals, len, codes, flat)
        _record(info, codes)
        w, v = found if vectors else (found, flat[:, :0, :0])
        kind = a.dtype.char.upper()
        return w.astype(kind).reshape(a.shape[:-1]), v.astype(kind).reshape(
            *info.shape, *v.shape[1:]
        )

    def gesvd(self, a: Array, info: Array, vectors: bool) -> tuple[Array, Array, Array]:
        order = a.shape[-1] if vectors else 0
        u, vh = (self.empty((*info.shape, order, order), a.dtype) for _ in range(2))
        s = np.empty(a.shape[:-1], np.finfo(a.dtype).dtype)
        if a.size:
            gesdd = get_lapack_funcs("gesdd", dtype=a.dtype)
            codes, options = np.empty(info.shape, np.int32), _spectral_options(a, vectors)
            for i in np.ndindex(info.shape):
                left, s[i], right, codes[i] = gesdd(a[i], vectors, **options)
                if vectors:
                    u[i], vh[i] = left, right
            _record(info, codes)
        return u, s, vh

    def blank(self, a: Array, info: Array, *, singular: bool = True) -> None:
        blank(info if singular else info < 0, a)

    def permutation(self, pivots: Array, m: int) -> Array:
        flat = pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1])
        return row_order(flat, m).reshape(*pivots.shape[:-1], m)

    def permute(self, a: Array, order: Array, dtype: Any = None, *, inverse: bool = False) -> Array:
        rows = np.argsort(order, axis=-1) if inverse else order
        columns = np.take_along_axis(a.swapaxes(-1, -2), rows[..., None, :], axis=-1)
        return np.ascontiguousarray(columns, dtype).swapaxes(-1, -2)

    trsm = staticmethod(trsm)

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
        if not emulated.multiply(self.int8, c, [(a, b)], [transa + transb], out, shared):
            np.subtract(c, _product(a, b, transa, transb), out=out)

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
        ops = transa + transb
        own = self.empty(product_shape(a, b, ops), np.result_type(a, b)) if out is None else out
        if emulated.multiply(self.int8, None, [(a, b)], [ops], own, shared):
            return own
        product = _product(a, b, transa, transb)
        return product if out is None else self.copy(product, out=out)

    def scale(self, a: Array, rows: Array, columns: Array, dtype: Any) -> Array:
        return (a * rows[..., None] * columns[..., None, :]).astype(dtype, copy=False)

    def scaled_sum(self, terms: Sequence[Array], weights: Array) -> Array:
        out = self.copy(weights[..., -1, None, None] * np.eye(*terms[0].shape[-2:]), terms[0].dtype)
        for i, term in enumerate(terms):
            own = weights[..., i, None, None]
            np.add(out, self.lascl(term, own), out=out, where=True if own.all() else own != 0)
        return out

    def herk(self, c: Array, a: Array) -> None:
        if a.size == 0:
            return
        herk = get_blas_funcs("herk" if c.dtype.kind == "c" else "syrk", dtype=c.dtype)
        for factor, matrix in zip(_readable(a), _writable(c), strict=True):
            matrix[...] = herk(-1, factor, beta=1, c=matrix, lower=True, overwrite_c=True)


def _spectral_options(a: Array, vectors: bool) -> dict[str, Any]:
    """Without vectors SciPy gives LAPACK so little workspace that its reduction is not blocked."""
    return {"overwrite_a": True} | ({} if vectors else {"lwork": 3 * 64 * a.shape[-1] + 1024})


def _readable(a: Array) -> Array:
    return a.reshape(-1, *a.shape[-2:])


def _writable(a: Array) -> Array:
    return a.reshape(-1, *a.shape[-2:], copy=False)


def _product(a: Array, b: Array, transa: str, transb: str) -> Array:
    """The product of the transposes is row-major, so its transpose is column-major."""
    left, right = _apply(b, transb).swapaxes(-1, -2), _apply(a, transa).swapaxes(-1, -2)
    return np.matmul(left, right, order="C").swapaxes(-1, -2)


def _apply(a: Array, trans: str) -> Array:
    if trans == "N":
        return a
    return (a.conj() if trans == "C" else a).swapaxes(-1, -2)


def _mask(a: Array, part: Part) -> None:
    if part == "full":
        return
    m, n = a.shape[-2:]
    np.copyto(a, 0, where=~np.tri(m, n, -1 if part == "strict" else 0, dtype=bool))
    if part == "unit":
        np.copyto(a, 1, where=np.eye(m, n, dtype=bool))
    if part == "hermitian" and a.dtype.kind == "c":
        np.copyto(a.imag, 0, where=np.eye(m, n, dtype=bool))


def _record(info: Array, codes: Array) -> None:
    np.copyto(info, codes.reshape(info.shape), where=info == 0)

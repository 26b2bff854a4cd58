"""Conversions and scalings that keep float32's subnormals, which CuPy's kernels flush to zero."""

from typing import Any

import cupy

from mgsolve.backends.protocol import Array

# The compiler's flag -ftz does not reach instructions that are written out.
_CONVERSIONS = """
__device__ double widened(double x) { return x; }
__device__ double widened(float x) {
    double y;
    asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x));
    return y;
}
__device__ double real_part(double x) { return x; }
__device__ double real_part(float x) { return widened(x); }
template <class C> __device__ double real_part(C x) { return widened(x.real()); }
__device__ double imag_part(double) { return 0; }
__device__ double imag_part(float) { return 0; }
template <class C> __device__ double imag_part(C x) { return widened(x.imag()); }

__device__ void store_parts(double& y, double re, double) { y = re; }
__device__ void store_parts(float& y, double re, double) {
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(re));
}
template <class C> __device__ void store_parts(C& y, double re, double im) {
    typename C::value_type first, second;
    store_parts(first, re, 0.0);
    store_parts(second, im, 0.0);
    y = C(first, second);
}
"""

_convert = cupy.ElementwiseKernel(
    "T x, float64 factor, float64 sign",
    "U y",
    "store_parts(y, real_part(x) * factor, imag_part(x) * (factor * sign))",
    "mgsolve_convert",
    preamble=_CONVERSIONS,
)


def cast(a: Array, dtype: Any, conjugate: bool = False) -> Array:
    """Return ``a`` or its conjugate in ``dtype``, copied only if need be."""
    conjugate = conjugate and a.dtype.kind == "c"
    if a.dtype == dtype and not conjugate:
        return a
    if a.dtype.char not in "fdFD" or cupy.dtype(dtype).char not in "fdFD":
        return a.astype(dtype)
    return _convert(a, 1.0, -1.0 if conjugate else 1.0, cupy.empty_like(a, dtype))


def lascl(a: Array, factors: Array, out: Array = None) -> Array:
    """Multiply ``a`` by the float64 ``factors``, which broadcast to it, and keep its dtype."""
    return _convert(a, factors, 1.0, cupy.empty_like(a) if out is None else out)

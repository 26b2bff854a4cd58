// Determinants from the diagonals of factors, a thread each, in double precision. The exponent is
// kept apart, so that no partial product leaves the range. After a zero pivot the rest of the
// diagonal no longer matters.

#include "common.cuh"

extern "C" __global__ void logarithm(View factors, i64 count, i64 n, double* logarithms) {
    FOR_EACH_THREAD(matrix, count) {
        double fraction = 1;
        int exponent = 0;
        bool singular = false;
        for (i64 k = 0; k < n; ++k) {
            const double size = magnitude(factors(matrix, k, k));
            int own, carried;
            fraction = frexp(fraction * frexp(size, &own), &carried);
            exponent += own + carried;
            singular |= size == 0;
        }
        // With the fraction around 1, a determinant near 1 loses nothing to cancellation.
        if (fraction < 0.75) fraction *= 2, --exponent;
        logarithms[matrix] = singular ? log(0.0) : fma((double)exponent, log(2.0), log(fraction));
    }
}

// The fraction of z. Its power of two is added to `exponent`.
complex<double> fraction_of(complex<double> z, int& exponent) {
    int own;
    const double size = frexp(IS_COMPLEX ? fmax(fabs(z.re), fabs(z.im)) : z.re, &own);
    exponent += own;
    return IS_COMPLEX ? complex<double>(ldexp(z.re, -own), ldexp(z.im, -own)) : size;
}

// The determinant of an LU, or with `sign` the number of magnitude 1 in its direction.
extern "C" __global__ void product(View factors, i64 count, i64 n, const int* swaps, i64 sign,
                                   Real* results) {
    FOR_EACH_THREAD(matrix, count) {
        complex<double> z = 1;
        int exponent = 0;
        bool singular = false;
        for (i64 k = 0; k < n; ++k) {
            const T pivot = factors(matrix, k, k);
            const auto own = fraction_of({real_of(pivot), imag_of(pivot)}, exponent);
            z = fraction_of(IS_COMPLEX ? z * own : complex<double>(z.re * own.re), exponent);
            if (swaps[matrix * n + k] != k) z = -z;
            singular |= pivot == T(0);
        }
        if (sign) z = z / (IS_COMPLEX ? hypot(z.re, z.im) : fabs(z.re)), exponent = 0;
        results[matrix * (1 + IS_COMPLEX)] = singular ? 0 : ldexp(z.re, exponent);
        if (IS_COMPLEX) results[2 * matrix + 1] = singular ? 0 : ldexp(z.im, exponent);
    }
}

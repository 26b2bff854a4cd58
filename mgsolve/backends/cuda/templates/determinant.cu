// Determinants from the diagonals of factors, a thread each, in double precision.

#include "common.cu"

// `swaps` and `signs` may be null. After a zero pivot the rest of the diagonal no longer matters.
extern "C" __global__ void determinant(View factors, const int* swaps, i64 count, i64 n,
                                       double* signs, double* logarithms) {
    FOR_EACH_THREAD(matrix, count) {
        complex<double> sign = 1;
        double fraction = 1;
        int exponent = 0;
        bool singular = false;
        for (i64 k = 0; k < n; ++k) {
            const T pivot = factors(matrix, k, k);
            const double size = magnitude(pivot), re = real_of(pivot), im = imag_of(pivot);
            int own, carried;
            fraction = frexp(fraction * frexp(size, &own), &carried);
            exponent += own + carried;
            singular |= size == 0;
            if (!signs) continue;
            sign = IS_COMPLEX ? sign * (complex<double>(re, im) / size) : sign * copysign(1.0, re);
            if (swaps[matrix * n + k] != k) sign = -sign;
        }
        // With the fraction around 1, a determinant near 1 loses nothing to cancellation.
        if (fraction < 0.75) fraction *= 2, --exponent;
        logarithms[matrix] = singular ? log(0.0) : fma((double)exponent, log(2.0), log(fraction));
        if (!signs) continue;
        signs[matrix * (1 + IS_COMPLEX)] = singular ? 0 : sign.re;
        if (IS_COMPLEX) signs[2 * matrix + 1] = singular ? 0 : sign.im;
    }
}

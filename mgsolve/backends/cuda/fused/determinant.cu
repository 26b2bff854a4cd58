// Determinants from the diagonals of stored factors, a thread each.

#include "determinant.cuh"

// `swaps` may be null.
Determinant of_diagonal(const View& factors, i64 matrix, i64 n, const int* swaps) {
    return Determinant(
        n, [&](int k) { return factors(matrix, k, k); },
        [&](int k) { return swaps && swaps[matrix * n + k] != k; });
}

extern "C" __global__ void logarithm(View factors, i64 count, i64 n, double* logarithms) {
    FOR_EACH_THREAD(matrix, count)
        logarithms[matrix] = of_diagonal(factors, matrix, n, nullptr).logarithm();
}

// The determinant of an LU, or with `sign` the number of magnitude 1 in its direction.
extern "C" __global__ void product(View factors, i64 count, i64 n, const int* swaps, i64 sign,
                                   T* results) {
    FOR_EACH_THREAD(matrix, count)
        results[matrix] = of_diagonal(factors, matrix, n, swaps).value(sign);
}

// The results of det.cu, from the LU of matrices that were multiplied by 2 ^ shifts.
extern "C" __global__ void unscaled(View factors, i64 count, i64 n, const int* swaps,
                                    const int* shifts, const int* info, T* values,
                                    Real* logarithms) {
    FOR_EACH_THREAD(matrix, count) {
        Determinant product = of_diagonal(factors, matrix, n, swaps);
        product.exponent -= n * shifts[matrix];
        product.store(values, logarithms, matrix, info[matrix] != NOT_FINITE);
    }
}

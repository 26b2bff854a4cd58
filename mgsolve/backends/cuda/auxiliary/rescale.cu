// Scale matrices into the safe range for the libraries, and their results back. The host need not
// know whether any matrix needs it, since the others cost next to nothing.

#include "common.cuh"
#include "safe_range.cuh"

// A block takes a matrix. It reads all of it only if the start of the first column and of the
// diagonal is outside the safe range, as it is when all the entries are.
extern "C" __global__ void scale_into_range(View a, int* shifts, i64 count, i64 m, i64 n) {
    const auto largest = [](int x) { return across_block(x, Larger()); };
    FOR_EACH_BLOCK(matrix, count) {
        Exponents found;
        for (i64 i = threadIdx.x; i < min(m, 1024ll); i += blockDim.x) {
            found.include(a(matrix, i, 0));
            if (i < n) found.include(a(matrix, i, i));
        }
        const int sample = largest(found.largest);
        int shift = 0;
        if (is_tiny(sample) || (is_huge(sample) && sample != NO_EXPONENT)) {
            for (i64 j = 0; j < n; ++j)
                for (i64 i = threadIdx.x; i < m; i += blockDim.x) found.include(a(matrix, i, j));
            found.join(largest);
            shift = found.shift();
        }
        for (i64 j = 0; j < (shift ? n : 0); ++j)
            for (i64 i = threadIdx.x; i < m; i += blockDim.x)
                a(matrix, i, j) = a(matrix, i, j) * power_of_two(shift);
        if (threadIdx.x == 0) shifts[matrix] = shift;
    }
}

// Multiply each matrix, or its upper triangle, by 2 ^ (shift · halves / 2), a column a thread.
extern "C" __global__ void rescale(View a, const int* shifts, i64 count, i64 m, i64 n, i64 halves,
                                   i64 upper) {
    FOR_EACH_THREAD(index, count * n) {
        const i64 matrix = index / n, j = index % n;
        const int shift = shifts[matrix] * (int)halves / 2;
        for (i64 i = 0; i < (shift == 0 ? 0 : upper ? min(j + 1, m) : m); ++i)
            a(matrix, i, j) = a(matrix, i, j) * power_of_two(shift);
    }
}

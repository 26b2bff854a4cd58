// Overwrite B with L⁻¹ B for lower triangles of order up to ORDER, and any number of columns.
//
// A block copies a triangle to shared memory, and each thread takes a column of B through its
// registers. With CONTIGUOUS, the entries of such a column are neighbours in memory.

#include "divisor.cuh"
#include "lines.cuh"

typedef Lines<ORDER, MOST_THREADS / 32> Column;

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    trsm(View a, View b, i64 count, i64 n, i64 k, i64 unit, i64 conjugated) {
    // −L by columns. The padding keeps neighbouring columns in different banks, and aligned.
    constexpr int STRIDE = ORDER + 16 / sizeof(T);
    __shared__ __align__(16) char bytes[ORDER * STRIDE * sizeof(T) + ORDER * sizeof(Divisor)];
    T(*minus)[STRIDE] = reinterpret_cast<T(*)[STRIDE]>(bytes);
    Divisor* divisors = reinterpret_cast<Divisor*>(minus + ORDER);
    const i64 pieces = (k + blockDim.x - 1) / blockDim.x;
    const bool by_columns = abs(a.down) == 1;
    FOR_EACH_BLOCK(piece, count * pieces) {
        const i64 matrix = piece / pieces, j = piece % pieces * blockDim.x + threadIdx.x;
        const auto entry = [&](int i, int c) {
            return conjugated ? conjugate(a(matrix, i, c)) : a(matrix, i, c);
        };
        T x[ORDER];
        T* own = j < k ? &b(matrix, 0, j) : nullptr;
        if constexpr (CONTIGUOUS) Column::load(x, own, n, b.down);
        else {
#pragma unroll
            for (int i = 0; i < ORDER; ++i) x[i] = own && i < n ? own[i * b.down] : T(0);
        }
        __syncthreads();
#pragma unroll 8
        for (int at = threadIdx.x; at < ORDER * ORDER; at += blockDim.x) {
            const int i = by_columns ? at % ORDER : at / ORDER;
            const int c = by_columns ? at / ORDER : at % ORDER;
            minus[c][i] = c < i && i < n ? -entry(i, c) : T(0);
        }
        for (int i = threadIdx.x; i < ORDER; i += blockDim.x)
            divisors[i] = Divisor(unit || i >= n ? T(1) : entry(i, i));
        __syncthreads();
#pragma unroll
        for (int c = 0; c < ORDER; ++c) {
            if (c % 8 == 0 && c >= n) break;
            if (!unit) x[c] = divisors[c](x[c]);
#pragma unroll
            for (int i = c + 1; i < ORDER; ++i) x[i] = add_product(x[i], minus[c][i], x[c]);
        }
        if constexpr (CONTIGUOUS) Column::store(x, own, n, b.down);
        else {
#pragma unroll
            for (int i = 0; i < ORDER; ++i)
                if (own && i < n) own[i * b.down] = x[i];
        }
    }
}

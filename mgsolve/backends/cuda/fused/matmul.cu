// Products of matrices that are too small for cuBLAS's tiles. They are m×DEPTH by DEPTH×n.
//
// A thread makes one column of up to WIDTH rows of a result. The cache serves its neighbours, who
// read the same rows of A.

#include "common.cuh"

extern "C" __global__ void multiply(T* __restrict__ out, View a, View b, i64 count, i64 m, i64 n) {
    const i64 strips = (m + WIDTH - 1) / WIDTH, size = count * strips * n;
    FOR_EACH_BLOCK(piece, (size + blockDim.x - 1) / blockDim.x) {
        const i64 start = piece * blockDim.x, line = start / n, first = line / strips;
        if (start + threadIdx.x >= size) continue;
        const unsigned columns = start - line * n + threadIdx.x, j = columns % (unsigned)n;
        const unsigned lines = line - first * strips + columns / (unsigned)n;
        const i64 matrix = first + lines / (unsigned)strips, top = lines % (unsigned)strips * WIDTH;
        T sums[WIDTH] = {};
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            const T x = b(matrix, k, j);
#pragma unroll
            for (int i = 0; i < WIDTH; ++i)
                sums[i] = add_product(sums[i], a(matrix, min(top + i, m - 1), k), x);
        }
#pragma unroll
        for (int i = 0; i < WIDTH; ++i)
            if (top + i < m) out[(matrix * m + top + i) * n + j] = sums[i];
    }
}

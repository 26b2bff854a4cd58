// Overwrite B with L⁻¹ B for lower triangles of any order, where B has only a few columns.
//
// A block takes one column, and reads the triangle once, in strips of 32 rows. All warps multiply
// a strip by the part of the solution that is known, and the first solves with its diagonal block.

#include "common.cuh"
#include "divisor.cuh"

constexpr int WARPS = THREADS / 32, EACH = 32 / WARPS;

extern "C" __global__ void __launch_bounds__(THREADS)
    trsv(View a, View b, i64 count, i64 n, i64 k, i64 unit, i64 conjugated) {
    __shared__ __align__(16) char bytes[(32 + WARPS) * 33 * sizeof(T)];
    T(*block)[33] = reinterpret_cast<T(*)[33]>(bytes), (*sums)[33] = block + 32;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, last = n - 1;
    const bool by_columns = abs(a.down) == 1;
    FOR_EACH_BLOCK(piece, count * k) {
        const i64 matrix = piece / k;
        T* x = &b(matrix, 0, piece % k);
        // Rows past the end repeat the last one, and are not stored.
        const auto entry = [&](int i, int j) {
            const T found = a(matrix, min(i, last), min(j, last));
            return conjugated ? conjugate(found) : found;
        };
        for (int top = 0; top < n; top += 32) {
            T diagonal[EACH], own[EACH] = {};
#pragma unroll
            for (int t = 0; t < EACH; ++t) {
                const int line = top + warp * EACH + t;
                diagonal[t] = by_columns ? entry(top + lane, line) : entry(line, top + lane);
            }
            if (by_columns) {
#pragma unroll 2
                for (int j = warp * EACH; j < top; j += 32)
#pragma unroll
                    for (int t = 0; t < EACH; ++t)
                        own[t] = add_product(own[t], entry(top + lane, j + t), x[(j + t) * b.down]);
#pragma unroll
                for (int t = 1; t < EACH; ++t) own[0] += own[t];
            } else {
#pragma unroll 2
                for (int j = lane; j < top; j += 32)
#pragma unroll
                    for (int t = 0; t < EACH; ++t)
                        own[t] =
                            add_product(own[t], entry(top + warp * EACH + t, j), x[j * b.down]);
                T sum = T(0);
#pragma unroll
                for (int t = 0; t < EACH; ++t) {
                    const T of_row = across_lanes(own[t], Sum());
                    if (lane == warp * EACH + t) sum = of_row;
                }
                own[0] = sum;
            }
            sums[warp][lane] = own[0];
#pragma unroll
            for (int t = 0; t < EACH; ++t)
                (by_columns ? block[lane][warp * EACH + t] : block[warp * EACH + t][lane]) =
                    diagonal[t];
            __syncthreads();
            if (warp == 0) {
                T y = x[min(top + lane, last) * b.down];
#pragma unroll
                for (int other = 0; other < WARPS; ++other) y -= sums[other][lane];
                const Divisor by(block[lane][lane]);
#pragma unroll 4
                for (int c = 0; c < 32; ++c) {
                    const T known = from_lane(unit ? y : by(y), c);
                    y = lane > c ? add_product(y, -block[lane][c], known) : lane == c ? known : y;
                }
                if (top + lane < n) x[(top + lane) * b.down] = y;
            }
            __syncthreads();
        }
    }
}

// Unblocked Householder QR of m×n matrices, a block each, in LAPACK's form and with its signs.

#include "common.cuh"

// Every warp finds the reflector for itself, and then takes its share of the columns.
extern "C" __global__ void geqr2(View a, T* taus, i64 count, i64 m, i64 n) {
    const int lane = threadIdx.x % warpSize, warp = threadIdx.x / warpSize;
    const i64 steps = min(m, n);
    FOR_EACH_BLOCK(matrix, count) {
        for (i64 k = 0; k < steps; ++k) {
            Real below = 0;
            for (i64 i = k + 1 + lane; i < m; i += warpSize)
                below = fmax(below, pivot_size(a(matrix, i, k)));
            below = across_lanes(below, Larger());
            const T top = a(matrix, k, k);
            if (below == 0 && top == T(real_of(top))) {
                if (threadIdx.x == 0) taus[matrix * steps + k] = T(0);
                continue;
            }
            // In units of the largest entry, so that no square underflows or overflows.
            const Real unit = fmax(below, pivot_size(top));
            const T alpha = top / unit;
            Real sum = 0;
            for (i64 i = k + 1 + lane; i < m; i += warpSize) sum += squared(a(matrix, i, k) / unit);
            sum = across_lanes(sum, Sum()) + squared(alpha);
            const Real beta = -copysign(sqrt(sum), real_of(alpha));
            const T tau = (T(beta) - alpha) / beta, scale = T(1) / (alpha - T(beta));
            __syncthreads();
            for (i64 i = k + 1 + threadIdx.x; i < m; i += blockDim.x)
                a(matrix, i, k) = a(matrix, i, k) / unit * scale;
            if (threadIdx.x == 0) a(matrix, k, k) = T(beta * unit), taus[matrix * steps + k] = tau;
            __syncthreads();
            for (i64 j = k + 1 + warp; j < n; j += blockDim.x / warpSize) {
                T dot = lane == 0 ? a(matrix, k, j) : T(0);
                for (i64 i = k + 1 + lane; i < m; i += warpSize)
                    dot += conjugate(a(matrix, i, k)) * a(matrix, i, j);
                dot = conjugate(tau) * across_lanes(dot, Sum());
                if (lane == 0) a(matrix, k, j) -= dot;
                for (i64 i = k + 1 + lane; i < m; i += warpSize)
                    a(matrix, i, j) -= a(matrix, i, k) * dot;
            }
            __syncthreads();
        }
    }
}

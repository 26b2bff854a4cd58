// L Lᴴ ± V Vᴴ by reflections, for a V of k ≤ WIDTH columns. `host/updates.py` has the formulas.
//
// A thread takes a row of L, and keeps that row of V in its registers.

#include "common.cuh"

constexpr int LENGTH = WIDTH + 2, RUN = 16;

struct Row {
    T y[WIDTH];

    Row(const View& v, i64 matrix, i64 i, int k) {
#pragma unroll
        for (int c = 0; c < WIDTH; ++c) y[c] = c < k ? v(matrix, i, c) : T(0);
    }

    // The sum of y[c] conj(w[c]), in several chains.
    T times(const T* w) const {
        T sums[4] = {};
#pragma unroll
        for (int c = 0; c < WIDTH; ++c)
            sums[c % 4] = add_product(sums[c % 4], y[c], conjugate(w[c]));
        return WIDTH == 1 ? sums[0] : (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }

    // Return what becomes of the row's entry x of L.
    T reflect(const T* reflector, T x, Real sign) {
        const T next = x * real_of(reflector[0]) + times(reflector + 2) * sign;
        const T weight = (x + next) * -real_of(reflector[1]);
#pragma unroll
        for (int c = 0; c < WIDTH; ++c) y[c] = add_product(y[c], weight, reflector[2 + c]);
        return next;
    }
};

// A block takes the n×n triangle of a matrix, which begins in row `start`.
extern "C" __global__ void __launch_bounds__(256)
    tplqt(View reflectors, View a, View v, i64 count, i64 n, i64 k, i64 sign, int* info,
          i64 start) {
    __shared__ __align__(16) char bytes[2 * LENGTH * sizeof(T)];
    const int i = threadIdx.x, own = min(i, (int)n - 1);
    FOR_EACH_BLOCK(matrix, count) {
        Row row(v, matrix, own, k);
        T x = i < n ? a(matrix, i, 0) : T(0);
        __syncthreads();
        for (int j = 0; j < n; ++j) {
            T* reflector = reinterpret_cast<T*>(bytes) + j % 2 * LENGTH;
            const T ahead = j < i && i < n ? a(matrix, i, j + 1) : T(0);
            if (i == j) {
                const Real old = real_of(x),
                           square = fma(old, old, sign * real_of(row.times(row.y)));
                const Real next = sqrt(square), inverse = 1 / next;
                const bool failed = !(square > 0 && isfinite(square));
                if (failed && (info[matrix] == 0 || info[matrix] > start + j))
                    info[matrix] = start + j + 1;
                a(matrix, j, j) = next, reflector[0] = old * inverse,
                             reflector[1] = next / (old + next);
#pragma unroll
                for (int c = 0; c < WIDTH; ++c) reflector[2 + c] = row.y[c] * inverse;
            }
            __syncthreads();
            if (i < k + 2) reflectors(matrix, i, j) = reflector[i];
            if (j < i && i < n) a(matrix, i, j) = row.reflect(reflector, x, sign);
            x = ahead;
        }
    }
}

// The same reflectors on m rows below that triangle, RUN columns at a time.
extern "C" __global__ void __launch_bounds__(64)
    tpmlqt(View reflectors, View a, View v, i64 count, i64 n, i64 k, i64 sign, i64 m) {
    __shared__ __align__(16) char bytes[RUN * LENGTH * sizeof(T)];
    T* staged = reinterpret_cast<T*>(bytes);
    const i64 pieces = (m + blockDim.x - 1) / blockDim.x;
    FOR_EACH_BLOCK(piece, count * pieces) {
        const i64 matrix = piece / pieces, i = piece % pieces * blockDim.x + threadIdx.x;
        Row row(v, matrix, min(i, m - 1), i < m ? k : 0);
        for (i64 first = 0; first < n; first += RUN) {
            T x[RUN];
#pragma unroll
            for (int s = 0; s < RUN; ++s)
                x[s] = i < m && first + s < n ? a(matrix, i, first + s) : T(0);
            __syncthreads();
#pragma unroll
            for (int turn = 0; turn < parts(RUN * LENGTH, 64); ++turn) {
                const int at = turn * 64 + threadIdx.x;
                const bool given = at % LENGTH < k + 2 && first + at / LENGTH < n;
                if (at < RUN * LENGTH)
                    staged[at] =
                        given ? reflectors(matrix, at % LENGTH, first + at / LENGTH) : T(0);
            }
            __syncthreads();
#pragma unroll
            for (int s = 0; s < RUN; ++s)
                if (i < m && first + s < n)
                    a(matrix, i, first + s) = row.reflect(staged + s * LENGTH, x[s], sign);
        }
#pragma unroll
        for (int c = 0; c < WIDTH; ++c)
            if (i < m && c < k) v(matrix, i, c) = row.y[c];
    }
}

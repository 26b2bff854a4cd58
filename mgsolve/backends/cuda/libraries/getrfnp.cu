// L U = A − S without pivoting, for one matrix of order n ≤ 128, as LAPACK's laorhr_col_getrfnp.
//
// Each sign in S is chosen at its step, opposite to the pivot's. The entries are dealt out to the
// registers of one block, and each step passes its row and column through shared memory.

#include "common.cuh"

constexpr int ORDER = 128, DOWN = 32, ACROSS = 16, ROWS = ORDER / DOWN, COLUMNS = ORDER / ACROSS;

extern "C" __global__ void __launch_bounds__(DOWN* ACROSS) getrfnp(View a, double* signs, i64 n) {
    __shared__ __align__(16) char bytes[4 * ORDER * sizeof(T)];
    const int top = threadIdx.x % DOWN, left = threadIdx.x / DOWN;
    T x[ROWS][COLUMNS];
    const auto each = [&](auto use) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) use(x[r][c], top + r * DOWN, left + c * ACROSS);
    };
    each([&](T& own, int i, int j) { own = i < n && j < n ? a(0, i, j) : T(0); });
    for (int k = 0; k < n; ++k) {
        T *row = reinterpret_cast<T*>(bytes) + k % 2 * 2 * ORDER, *column = row + ORDER;
        each([&](T& own, int i, int j) {
            if (i == k) row[j] = own;
            if (j == k) column[i] = own;
        });
        __syncthreads();
        const Real sign = -copysign(Real(1), real_of(row[k]));
        const T pivot = row[k] - T(sign), inverse = T(1) / pivot;
        if (threadIdx.x == 0) signs[k] = sign;
        each([&](T& own, int i, int j) {
            const T multiplier = column[i] * inverse;
            if (i > k && j > k) own = add_product(own, -multiplier, row[j]);
            if (i >= k && j == k) own = i == k ? pivot : multiplier;
        });
    }
    each([&](T& own, int i, int j) {
        if (i < n && j < n) a(0, i, j) = own;
    });
}

// Around the libraries' factorizations: their codes and pivots in our form, and the LU they lack.

#include "common.cuh"

// Keep the first failure. Not every version of potrf stops at a NaN pivot, but a NaN reaches every
// later pivot, so the diagonal is searched only if its last entry shows one, or potrf failed.
extern "C" __global__ void settle_potrf(int* info, const int* codes, View factor, i64 count,
                                        i64 n) {
    FOR_EACH_THREAD(matrix, count) {
        if (info[matrix]) continue;
        int code = codes[matrix];
        if (code || !is_finite(factor(matrix, n - 1, n - 1)))
            for (i64 k = 0; k < (code ? code - 1 : n); ++k)
                if (!is_finite(factor(matrix, k, k))) code = k + 1;
        info[matrix] = code;
    }
}

// Turn 1-based pivots of either width into 0-based ones. A pivot search among NaNs may name a row
// that does not exist, which becomes no swap.
extern "C" __global__ void settle_getrf(int* info, const int* codes, int* pivots, const void* raw,
                                        i64 wide, i64 count, i64 m, i64 steps) {
    FOR_EACH_THREAD(index, count * steps) {
        const i64 matrix = index / steps, k = index % steps;
        const i64 row = (wide ? ((const i64*)raw)[index] : ((const int*)raw)[index]) - 1;
        pivots[index] = k <= row && row < m && info[matrix] != NOT_FINITE ? row : k;
        if (k == 0 && info[matrix] == 0) info[matrix] = codes[matrix];
    }
}

extern "C" __global__ void count_rows(int* order, i64 count, i64 m) {
    FOR_EACH_THREAD(index, count * m) order[index] = index % m;
}

extern "C" __global__ void swap_rows(int* order, const int* pivots, i64 count, i64 m, i64 steps) {
    FOR_EACH_THREAD(matrix, count) {
        int* rows = order + matrix * m;
        for (i64 k = 0; k < steps; ++k) {
            const int other = pivots[matrix * steps + k], row = rows[k];
            rows[k] = rows[other];
            rows[other] = row;
        }
    }
}

// Unblocked LU of m×n matrices, a block each, with LAPACK's 1-based pivots and codes. With `redo`
// it takes only those whose code is set, starting again from `original`. The block size is a power
// of two, and whole warps.
extern "C" __global__ void getf2(View a, View original, i64 redo, int* pivots, int* codes,
                                 i64 count, i64 m, i64 n) {
    extern __shared__ double sizes[];
    int* rows = reinterpret_cast<int*>(sizes + blockDim.x);
    const int self = threadIdx.x;
    const i64 steps = min(m, n);
    FOR_EACH_BLOCK(matrix, count) {
        if (redo) {
            if (codes[matrix] == 0) continue;
            for (i64 t = self; t < m * n; t += blockDim.x)
                a(matrix, t % m, t / m) = original(matrix, t % m, t / m);
            __syncthreads();
        }
        int code = 0;
        for (i64 k = 0; k < steps; ++k) {
            sizes[self] = -1;
            rows[self] = k;
            for (i64 i = k + self; i < m; i += blockDim.x) {
                const double size = pivot_size(a(matrix, i, k));
                if (size > sizes[self]) sizes[self] = size, rows[self] = i;
            }
            for (int half = blockDim.x / 2; half; half /= 2) {
                __syncthreads();
                const int rival = self + half;
                if (self < half && (sizes[rival] > sizes[self] ||
                                    (sizes[rival] == sizes[self] && rows[rival] < rows[self])))
                    sizes[self] = sizes[rival], rows[self] = rows[rival];
            }
            __syncthreads();
            const int row = rows[0];
            const T pivot = a(matrix, row, k);
            __syncthreads();
            if (self == 0) pivots[matrix * steps + k] = row + 1;
            if (pivot == T(0)) {
                if (code == 0) code = k + 1;
                continue;
            }
            for (i64 j = self; j < n; j += blockDim.x) {
                const T x = a(matrix, k, j);
                a(matrix, k, j) = a(matrix, row, j);
                a(matrix, row, j) = x;
            }
            __syncthreads();
            for (i64 i = k + 1 + self; i < m; i += blockDim.x)
                a(matrix, i, k) = a(matrix, i, k) / pivot;
            __syncthreads();
            for (i64 j = k + 1 + self / warpSize; j < n; j += blockDim.x / warpSize) {
                const T u = a(matrix, k, j);
                for (i64 i = k + 1 + self % warpSize; i < m; i += warpSize)
                    a(matrix, i, j) -= a(matrix, i, k) * u;
            }
            __syncthreads();
        }
        if (self == 0) codes[matrix] = code;
    }
}

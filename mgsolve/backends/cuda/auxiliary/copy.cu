// Copies between layouts. They mask a triangle, reorder rows and screen for NaN on the way.

#include "common.cuh"

// Each block takes `run` consecutive elements of the column-major stack at a time, so that the
// divisions inside the loop are 32-bit. `order` gathers rows, or with `inverse` scatters them.
extern "C" __global__ void copy_flat(View out, View a, i64 count, i64 m, i64 n, i64 run, i64 part,
                                     int* info, const int* order, i64 inverse) {
    const i64 size = count * m * n;
    FOR_EACH_BLOCK(piece, (size + run - 1) / run) {
        const i64 start = piece * run, column = start / m, first = column / n;
        const unsigned i0 = start % m, j0 = column % n, length = min(run, size - start);
#pragma unroll 4
        for (unsigned t = threadIdx.x; t < length; t += blockDim.x) {
            const unsigned i = (i0 + t) % (unsigned)m, columns = j0 + (i0 + t) / (unsigned)m;
            const unsigned j = columns % (unsigned)n;
            const i64 matrix = first + columns / (unsigned)n;
            const i64 other = order ? order[matrix * m + i] : i;
            const T x = read(a, part, matrix, inverse ? i : other, j);
            out(matrix, inverse ? other : i, j) = x;
            if (info && !is_finite(x)) info[matrix] = NOT_FINITE;
        }
    }
}

// Row-major to column-major through shared memory, so that both sides are coalesced.
extern "C" __global__ void copy_transposing(View out, View a, i64 count, i64 m, i64 n, i64 part,
                                            int* info) {
    const int SIDE = 32;
    __shared__ __align__(16) char bytes[SIDE * (SIDE + 1) * sizeof(T)];
    T(*tile)[SIDE + 1] = reinterpret_cast<T(*)[SIDE + 1]>(bytes);
    const i64 down = (m + SIDE - 1) / SIDE, across = (n + SIDE - 1) / SIDE;
    const int lane = threadIdx.x % SIDE, first = threadIdx.x / SIDE, lines = blockDim.x / SIDE;
    FOR_EACH_BLOCK(piece, count * down * across) {
        const i64 matrix = piece / (down * across);
        const i64 i0 = piece % down * SIDE, j0 = piece / down % across * SIDE;
#pragma unroll 4
        for (int line = first; line < SIDE; line += lines) {
            if (i0 + line >= m || j0 + lane >= n) continue;
            const T x = read(a, part, matrix, i0 + line, j0 + lane);
            tile[line][lane] = x;
            if (info && !is_finite(x)) info[matrix] = NOT_FINITE;
        }
        __syncthreads();
        for (int line = first; line < SIDE; line += lines)
            if (i0 + lane < m && j0 + line < n)
                out(matrix, i0 + lane, j0 + line) = tile[lane][line];
        __syncthreads();
    }
}

// Overwrite with NaN each contiguous matrix whose code is negative, or with `singular` nonzero.
// A thread takes `run` elements, so that sound matrices cost next to nothing.
extern "C" __global__ void blank(T* a, const int* info, i64 singular, i64 count, i64 size,
                                 i64 run) {
    const i64 runs = (size + run - 1) / run;
    FOR_EACH_THREAD(index, count * runs) {
        const i64 matrix = index / runs;
        if (singular ? info[matrix] == 0 : info[matrix] >= 0) continue;
        for (i64 t = index % runs; t < size; t += runs) a[matrix * size + t] = missing<T>();
    }
}

// The array of pointers that the libraries' batched routines take.
extern "C" __global__ void list_addresses(T** addresses, T* first, i64 step, i64 count) {
    FOR_EACH_THREAD(matrix, count) addresses[matrix] = first + matrix * step;
}

// Row i of one column-major matrix from row order[i] of another, at the speed of a plain copy.
extern "C" __global__ void gather_rows(View out, View a, i64 m, i64 n, const int* order) {
    const int GROUP = 8;
    const i64 runs = (m + blockDim.x - 1) / blockDim.x;
    FOR_EACH_BLOCK(piece, runs * ((n + GROUP - 1) / GROUP)) {
        const i64 i = piece % runs * blockDim.x + threadIdx.x, first = piece / runs * GROUP;
        if (i >= m) continue;
        const i64 source = order[i];
        T x[GROUP];
#pragma unroll
        for (int j = 0; j < GROUP; ++j) x[j] = a(0, source, min(first + j, n - 1));
#pragma unroll
        for (int j = 0; j < GROUP; ++j)
            if (first + j < n) out(0, i, first + j) = x[j];
    }
}

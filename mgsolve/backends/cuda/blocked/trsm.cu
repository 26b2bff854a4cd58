// Overwrite B with L⁻¹ B for lower triangles of order up to ORDER, and any number of columns.
//
// Each thread takes a column of B through its registers, STRIP rows at a time, and its block keeps
// those rows of L in shared memory. With CONTIGUOUS, a column's entries are neighbours in memory.

#include "async_copy.cuh"
#include "divisor.cuh"
#include "lines.cuh"

constexpr int STRIP = 32, GROUP = sizeof(T) > 8 ? 4 : 8, WARPS = MOST_THREADS / 32;

template <int LENGTH> __forceinline__ void load(T (&x)[LENGTH], T* own, int length, int stride) {
    if constexpr (CONTIGUOUS) Lines<LENGTH, WARPS>::load(x, own, length, stride);
    else {
#pragma unroll
        for (int i = 0; i < LENGTH; ++i) x[i] = i < length ? own[i * stride] : T(0);
    }
}

__forceinline__ void store(T (&x)[STRIP], T* own, int length, int stride) {
    if constexpr (CONTIGUOUS) Lines<STRIP, WARPS>::store(x, own, length, stride);
    else {
#pragma unroll
        for (int i = 0; i < STRIP; ++i)
            if (own && i < length) own[i * stride] = x[i];
    }
}

T minus(T entry) { return CONJUGATED ? -conjugate(entry) : -entry; }

extern "C" __global__ void __launch_bounds__(MOST_THREADS, sizeof(T) > 8 ? 2 : 4)
    trsm(View a, View b, i64 count, i64 n, i64 k, i64 unit) {
    // The strip by columns. The padding keeps neighbouring ones in different banks, and aligned.
    constexpr int STRIDE = STRIP + 16 / sizeof(T);
    __shared__ __align__(16) char bytes[ORDER * STRIDE * sizeof(T) + STRIP * sizeof(Divisor)];
    T(*strip)[STRIDE] = reinterpret_cast<T(*)[STRIDE]>(bytes);
    Divisor* divisors = reinterpret_cast<Divisor*>(strip + ORDER);
    const int pieces = (k + blockDim.x - 1) / blockDim.x, lane = threadIdx.x % 32;
    const bool by_columns = abs(a.down) == 1;
    FOR_EACH_BLOCK(piece, count * pieces) {
        // A thread with no column of its own repeats the last one, and stores nothing.
        const i64 matrix = piece / pieces, j = piece % pieces * blockDim.x + threadIdx.x;
        T* own = &b(matrix, 0, min(j, k - 1));
#pragma unroll 1
        for (int top = 0; top < n; top += STRIP) {
            const int rows = min((int)n - top, STRIP);
            __syncthreads();
            for (int left = 0; left <= top; left += STRIP)
#pragma unroll 4
                for (int line = threadIdx.x / 32; line < STRIP; line += blockDim.x / 32) {
                    const int i = by_columns ? lane : line, c = left + (by_columns ? line : lane);
                    if (i < rows && c <= top + i)
                        start_copy<true>(strip[c][i], a(matrix, top + i, c));
                }
            T x[STRIP];
            load(x, own + top * b.down, rows, b.down);
            finish_copies();
            if (threadIdx.x < rows) divisors[lane] = unit ? T(1) : -minus(strip[top + lane][lane]);
#pragma unroll 1
            for (int first = 0; first < top; first += GROUP) {
                T known[GROUP];
                load(known, own + first * b.down, GROUP, b.down);
#pragma unroll
                for (int c = 0; c < GROUP; ++c)
#pragma unroll
                    for (int i = 0; i < STRIP; ++i)
                        x[i] = add_product(x[i], minus(strip[first + c][i]), known[c]);
            }
            __syncthreads();
            // Rows past the end get nonsense, which reaches no others.
#pragma unroll
            for (int c = 0; c < STRIP; ++c) {
                if (c % 8 == 0 && c >= rows) break;
                if (!IS_COMPLEX || !unit) x[c] = divisors[c].roughly(x[c]);
#pragma unroll
                for (int i = c + 1; i < STRIP; ++i)
                    x[i] = add_product(x[i], minus(strip[top + c][i]), x[c]);
            }
            store(x, j < k ? own + top * b.down : nullptr, rows, b.down);
        }
    }
}

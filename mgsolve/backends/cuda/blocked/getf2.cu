// The LU of a narrow panel of each row-major matrix, with LAPACK's partial pivoting.
//
// A block takes a panel, and each thread holds ROWS of its rows in registers, WIDTH entries each.
// The rows stay there: a swap only exchanges their positions.

#include "divisor.cuh"
#include "lines.cuh"
#include "pivot_search.cuh"

typedef Lines<WIDTH, MOST_THREADS / 32> Row;

// The row of the block's best candidate.
int best_row(Candidate own, int m) {
    __shared__ Candidate shares[MOST_THREADS / 32];
    own = best_of_lanes<32>(own, m);
    if (threadIdx.x % 32 == 0) shares[threadIdx.x / 32] = own;
    __syncthreads();
    return best_of_lanes<32>(shares[min(threadIdx.x % 32, blockDim.x / 32 - 1)], m).row;
}

// The panels are m×width, and begin in row and column `start` of matrices of order n.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    getf2(View panels, int* pivots, int* info, i64 count, i64 n, i64 start, i64 width) {
    __shared__ __align__(16) char bytes[WIDTH * sizeof(T)];
    T* pivot_row = reinterpret_cast<T*>(bytes);
    const int m = n - start;
    FOR_EACH_BLOCK(matrix, count) {
        T x[ROWS][WIDTH];
        int position[ROWS], code = 0;
        const auto row = [&](int r) {
            return position[r] < 0 ? nullptr : &panels(matrix, position[r], 0);
        };
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const int i = threadIdx.x + r * blockDim.x;
            position[r] = i < m ? i : -1;
            Row::load(x[r], row(r), width, 1);
        }
#pragma unroll
        for (int k = 0; k < WIDTH; ++k) {
            if (k >= width) break;
            Real largest = -1;
            int best = m;
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                const Real size = fmax(pivot_size(x[r][k]), Real(0));  // A NaN counts as 0.
                if (position[r] >= k && (size > largest || (size == largest && position[r] < best)))
                    largest = size, best = position[r];
            }
            const int chosen = best_row(Candidate::of(largest, best), m);
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                if (position[r] == chosen) {
#pragma unroll
                    for (int c = k; c < WIDTH; ++c) pivot_row[c] = x[r][c];
                    pivots[matrix * n + start + k] = start + chosen;
                }
                position[r] = position[r] == chosen ? k : position[r] == k ? chosen : position[r];
            }
            __syncthreads();
            // Under a pivot of zero there are only zeros, which stay.
            const bool zero = pivot_row[k] == T(0);
            if (zero && code == 0) code = start + k + 1;
            const Divisor by(zero ? T(1) : pivot_row[k]);
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                if (position[r] <= k) continue;
                x[r][k] = by.bounded(x[r][k]);
#pragma unroll
                for (int c = k + 1; c < WIDTH; ++c)
                    x[r][c] = add_product(x[r][c], -x[r][k], pivot_row[c]);
            }
        }
#pragma unroll
        for (int r = 0; r < ROWS; ++r) Row::store(x[r], row(r), width, 1);
        if (threadIdx.x == 0 && code && info[matrix] == 0) info[matrix] = code;
    }
}

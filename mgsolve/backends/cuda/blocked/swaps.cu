// Apply the row swaps of an LU. Each matrix has n `pivots`, which count from 0.

#include "common.cuh"

// LAPACK's laswp on `width` columns, a thread each, for the steps from `start` to `stop`.
extern "C" __global__ void laswp(View a, const int* __restrict__ pivots, i64 count, i64 n,
                                 i64 width, i64 start, i64 stop) {
    constexpr int GROUP = 8;
    FOR_EACH_THREAD(index, count * width) {
        const i64 matrix = index / width;
        T* column = &a(matrix, 0, index % width);
        for (int first = start; first < stop; first += GROUP) {
            // All loads of a group are under way at once. A row that two of its steps touch is
            // passed on in registers.
            int others[GROUP];
            T top[GROUP], below[GROUP];
#pragma unroll
            for (int s = 0; s < GROUP; ++s) {
                if (first + s >= stop) break;
                others[s] = pivots[matrix * n + first + s];
                top[s] = column[(first + s) * a.down], below[s] = column[others[s] * a.down];
            }
#pragma unroll
            for (int s = 0; s < GROUP; ++s) {
                if (first + s >= stop) break;
#pragma unroll
                for (int earlier = 0; earlier < s; ++earlier) {
                    if (others[earlier] == first + s) top[s] = top[earlier];
                    if (others[earlier] == others[s]) below[s] = top[earlier];
                }
                if (others[s] == first + s) continue;
                column[(first + s) * a.down] = below[s], column[others[s] * a.down] = top[s];
            }
        }
    }
}

// Follow each row through all swaps. Write where it ends up to `places`, and the inverse of that to
// `orders`. Either may be null. A matrix that is not finite loses its swaps.
extern "C" __global__ void follow(int* places, int* orders, int* pivots, const int* info, i64 count,
                                  i64 n) {
    FOR_EACH_THREAD(index, count * n) {
        const i64 matrix = index / n;
        const int row = index % n, steps = info[matrix] == NOT_FINITE ? 0 : n;
        int place = row;
#pragma unroll 8
        for (int k = 0; k < steps; ++k) {
            const int other = pivots[matrix * n + k];
            place = place == k ? other : place == other ? k : place;
        }
        if (steps == 0) pivots[index] = row;
        if (places) places[index] = place;
        if (orders) orders[matrix * n + place] = row;
    }
}

// Sums of magnitudes: the 1-norm's terms, and the screen for NaN and inf, in one pass.

#include "common.cuh"

// Sum `length` entries for each of `lines` columns (or rows, with `transpose`) of each matrix.
// `team` threads share a sum. They are neighbours where the line is contiguous (`adjacent`), and
// otherwise neighbours take neighbouring lines, so that loads are coalesced either way.
// A long line is summed in `segments`, which `sums` holds as (count, segments, lines).
extern "C" __global__ void line_sums(double* sums, View a, i64 count, i64 lines, i64 length,
                                     i64 part, i64 transpose, i64 team, i64 adjacent,
                                     i64 segments) {
    extern __shared__ double partial[];
    const int members = team, teams = blockDim.x / members;
    const int member = adjacent ? threadIdx.x % members : threadIdx.x / teams;
    const int slot = adjacent ? threadIdx.x / members : threadIdx.x % teams;
    const i64 each = (length + segments - 1) / segments;
    FOR_EACH_BLOCK(piece, (count * segments * lines + teams - 1) / teams) {
        const i64 index = piece * teams + slot, line = index % lines;
        const i64 matrix = index / lines / segments, start = index / lines % segments * each;
        double sum = 0;
        if (matrix < count) {
#pragma unroll 8
            for (i64 k = start + member; k < min(start + each, length); k += members) {
                const T x = read(a, part, matrix, transpose ? line : k, transpose ? k : line);
                sum += is_finite(x) ? magnitude(x) : nan("");
            }
        }
        partial[slot * members + member] = sum;
        __syncthreads();
        if (member == 0 && matrix < count) {
            for (int other = 1; other < members; ++other) sum += partial[slot * members + other];
            sums[index] = sum;
        }
        __syncthreads();
    }
}

struct Terms {
    View of[5];
};

// Σ weight · term + shift · I to the column-major `out`. Each matrix has a weight for each of the
// terms that are `used`, and then its shift.
extern "C" __global__ void scaled_sum(T* out, const Terms terms, i64 used, const double* weights,
                                      i64 count, i64 m, i64 n) {
    FOR_EACH_THREAD(index, count * m * n) {
        const i64 column = index / m, matrix = column / n, i = index - column * m,
                  j = column - matrix * n;
        const double* own = weights + matrix * (used + 1);
        double re = i == j ? own[used] : 0, im = 0;
#pragma unroll
        for (int t = 0; t < 5; ++t) {
            if (t >= used || own[t] == 0) continue;
            const T x = terms.of[t](matrix, i, j);
            re = fma(own[t], (double)real_of(x), re), im = fma(own[t], (double)imag_of(x), im);
        }
        out[index] = from_parts<T>(re, im);
    }
}

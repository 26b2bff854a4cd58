// Shorten a very tall least-squares problem [A B] by Householder reflections that are not kept.
//
// Each block streams its share of the rows, HEIGHT at a time, through registers, a column for each
// thread, and folds them into a triangle of its own. So the matrix is read once, where geqrf reads
// it once for each column of a panel.

#include "common.cuh"

// A column with a smaller sum of squares is dropped. `scale` has made that negligible.
const Real NEGLIGIBLE = sizeof(Real) == 4 ? 1e-30 : 1e-290;

// Four partial sums, so that the additions overlap.
template <class Term> T sum_down(Term term) {
    T parts[4] = {T(0), T(0), T(0), T(0)};
#pragma unroll
    for (int i = 0; i < HEIGHT; ++i) parts[i % 4] += term(i);
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

// `a` is column-major. `out` starts as zeros, and has for each block n rows of [R QᴴB] and
// one of B's leftover norms.
extern "C" __global__ void __launch_bounds__(256, 2)
    streaming_tsqr(View out, View a, const Real* scale, i64 m, i64 n, i64 width) {
    // Two of each, so that one barrier a step is enough.
    __shared__ __align__(16) char bytes[2 * (HEIGHT + 2) * sizeof(T)];
    const int j = threadIdx.x;
    const Real factor = j < width ? scale[j] : 1;
    Real leftover = 0;
    int turn = 0;
    FOR_EACH_BLOCK(piece, (m + HEIGHT - 1) / HEIGHT) {
        T x[HEIGHT];
        const T* source = &a(0, piece * HEIGHT, j);
        const int rows = j < width ? min(m - piece * HEIGHT, (i64)HEIGHT) : 0;
#pragma unroll
        for (int i = 0; i < HEIGHT; ++i) x[i] = i < rows ? source[i] * factor : T(0);
        const auto squares = [&] {
            return real_of(sum_down([&](int i) { return conjugate(x[i]) * x[i]; }));
        };
        T next = j < width ? out(blockIdx.x, 0, j) : T(0);
#pragma unroll 1
        for (int k = 0; k < n; ++k, turn ^= 1) {
            T* column = reinterpret_cast<T*>(bytes) + turn * (HEIGHT + 2);
            T &tau = column[HEIGHT], &to_reflector = column[HEIGHT + 1];
            const T top = next;
            if (k < j && j < width) next = out(blockIdx.x, k + 1, j);
            if (j == k) {
#pragma unroll
                for (int i = 0; i < HEIGHT; ++i) column[i] = x[i];
                const Real sum = squares(), alpha = real_of(top);
                const Real beta = -copysign(sqrt(sum + alpha * alpha), alpha);
                const bool skip = sum < NEGLIGIBLE;
                const Real gap = alpha - beta, both = 1 / (gap * beta);  // one division for two
                tau = T(skip ? 0 : -(gap * both) * gap);
                to_reflector = T(beta * both);
                if (!skip) out(blockIdx.x, k, j) = T(beta);
            }
            __syncthreads();
            if (j <= k || j >= width || tau == T(0)) continue;
            const Real shrink = real_of(to_reflector);
            const T dot = sum_down([&](int i) { return conjugate(column[i]) * x[i]; });
            const T change = (top + dot * shrink) * real_of(tau), weight = change * shrink;
            out(blockIdx.x, k, j) = top - change;
            // The same address, but the compiler cannot tell, so it reads the column again instead
            // of keeping a second one in registers.
            const T* again = column + (width < 0 ? 4 : 0);
#pragma unroll
            for (int i = 0; i < HEIGHT; ++i) x[i] -= again[i] * weight;
        }
        if (j >= n) leftover += squares();
    }
    if (n <= j && j < width) out(blockIdx.x, n, j) = T(sqrt(leftover));
}

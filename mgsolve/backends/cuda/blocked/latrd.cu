// Reduce Hermitian matrices to real tridiagonal ones, a panel at a time, as LAPACK's latrd does.
// A block takes a matrix, which is column-major and has both of its triangles.

#include "common.cuh"

// With entries near 1, a column whose squares add up to less is far below any rounding error.
constexpr Real NEGLIGIBLE = IS_SINGLE ? 0x1p-90 : 0x1p-960;

// Fill `work` from the lower triangles, scaled to entries near 1. One that is not finite becomes
// zero. `exponents` gets the largest stored one of each.
extern "C" __global__ void __launch_bounds__(1024)
    prepare(T* work, int* exponents, View input, i64 count, i64 order) {
    const int n = order, lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
    const bool by_columns = input.down == 1;
    FOR_EACH_BLOCK(matrix, count) {
        const auto a = [&](int i, int j) { return input(matrix, i, j); };
        const auto each_lower = [&](auto visit) {
            for (int line = warp; line < n; line += warps)
#pragma unroll 4
                for (int at = by_columns ? line + lane : lane; at < (by_columns ? n : line + 1);
                     at += 32)
                    visit(hermitian(a, max(at, line), min(at, line)));
        };
        int exponent = 0;
        each_lower([&](T x) { exponent = max(exponent, stored_exponent(x)); });
        exponent = across_block(exponent, Larger());
        const Scale scale(EXPONENT_BIAS - exponent);
        // A warp takes 8 rows of 4 columns, so that it uses whole sectors of either triangle.
        for (int j = 4 * warp + lane / 8; j < n; j += 4 * warps)
#pragma unroll 8
            for (int i = lane % 8; i < n; i += 8)
                work[(matrix * n + j) * n + i] =
                    exponent == NO_EXPONENT ? T(0) : scale(hermitian(a, i, j));
        if (threadIdx.x == 0) exponents[matrix] = exponent;
    }
}

// Reduce up to PANEL columns from `start` on. Each becomes the vector u of its reflector
// I − tau u uᴴ, and `inverse_taus` gets 1 / tau. `panels` gets [U W U], so that the rest of the
// matrix is then due the one product [U W] [W U]ᴴ. `bands` has the diagonal and then the next one.
extern "C" __global__ void __launch_bounds__(1024)
    latrd(T* work, T* panels, Real* bands, T* inverse_taus, i64 count, i64 order, i64 start) {
    extern __shared__ __align__(16) char bytes[];
    const int n = order, self = threadIdx.x, threads = blockDim.x;
    T *dots = reinterpret_cast<T*>(bytes), *u = dots + 2 * PANEL, *y = u + n;
    FOR_EACH_BLOCK(matrix, count) {
        T *a = work + matrix * n * n, *U = panels + matrix * 3 * PANEL * n, *W = U + PANEL * n;
        for (int k = start; k < min((int)start + PANEL, n); ++k) {
            const int b = k - start, first = k + 1, rows = n - first;
            // Column k is still due the updates of this panel.
            Real squares = 0;
            for (int i = k + self; i < n; i += threads) {
                T x = a[k * n + i];
#pragma unroll 4
                for (int c = 0; c < b; ++c) {
                    x = add_product(x, -U[c * n + i], conjugate(W[c * n + k]));
                    x = add_product(x, -W[c * n + i], conjugate(U[c * n + k]));
                }
                u[i] = x;
                if (i > first) squares += squared(x);
                if (i == k) bands[2 * matrix * n + k] = real_of(x);
            }
            squares = across_block(squares, Sum());
            if (rows == 0) break;
            const T top = u[first];
            const Real all = squares + squared(top);
            const bool needless = all < NEGLIGIBLE || (squares == 0 && imag_of(top) == 0);
            const Real beta = needless ? real_of(top) : -copysign(sqrt(all), real_of(top));
            const T head = needless ? T(1) : top - T(beta), shrink = T(1) / head;
            const T tau = needless ? T(0) : head / -beta;
            if (self == 0) {
                bands[(2 * matrix + 1) * n + k] = beta;
                inverse_taus[matrix * n + k] = needless ? T(1) : shrink * -beta;
            }
            __syncthreads();
            for (int i = self; i < n; i += threads) {
                const T x = needless || i < first ? T(0) : i == first ? T(1) : u[i] * shrink;
                u[i] = a[k * n + i] = U[b * n + i] = W[(PANEL + b) * n + i] = x;
            }
            __syncthreads();

            // [U W]ᴴ u, a warp for each column
            for (int which = self / 32; which < 2 * b; which += threads / 32) {
                const T* column = (which % 2 ? W : U) + which / 2 * n;
                T dot = T(0);
#pragma unroll 4
                for (int i = first + self % 32; i < n; i += 32)
                    dot = add_product(dot, conjugate(column[i]), u[i]);
                dot = across_lanes(dot, Sum());
                if (self % 32 == 0) dots[which] = dot;
            }
            // A u. Where there are more threads than rows, groups of them share out the columns.
            const int span = parts(rows, 32) * 32, groups = max(threads / span, 1);
            for (int item = self; item < groups * span; item += threads) {
                const T* row = a + min(first + item % span, n - 1);
                T sum = T(0);
#pragma unroll 8
                for (int j = first + item / span; j < n; j += groups)
                    sum = add_product(sum, row[j * n], u[j]);
                y[item] = sum;
            }
            __syncthreads();

            T along = T(0);
            for (int at = self; at < rows; at += threads) {
                T x = y[at];
                for (int group = 1; group < groups; ++group) x += y[group * span + at];
#pragma unroll 4
                for (int c = 0; c < b; ++c) {
                    x = add_product(x, -U[c * n + first + at], dots[2 * c + 1]);
                    x = add_product(x, -W[c * n + first + at], dots[2 * c]);
                }
                y[at] = x = x * tau;
                along = add_product(along, conjugate(x), u[first + at]);
            }
            along = across_block(along, Sum()) * tau * Real(-0.5);
            for (int at = self; at < rows; at += threads)
                W[b * n + first + at] = add_product(y[at], along, u[first + at]);
            __syncthreads();
        }
    }
}

// Scale the eigenvalues back from rows of `padded` entries, and settle each matrix's code.
extern "C" __global__ void finish(Real* values, int* info, const Real* found, const int* exponents,
                                  i64 count, i64 n, i64 padded) {
    FOR_EACH_BLOCK(matrix, count) {
        const int exponent = exponents[matrix];
        const int code = exponent == NO_EXPONENT ? NOT_FINITE : info[matrix] ? n : 0;
        const Scale back(exponent - EXPONENT_BIAS);
        for (int j = threadIdx.x; j < n; j += blockDim.x)
            values[matrix * n + j] = code ? missing<Real>() : back(found[matrix * padded + j]);
        __syncthreads();
        if (threadIdx.x == 0) info[matrix] = code;
    }
}

// A = L Lᴴ, left-looking, from the lower triangle.

#include "panels.cuh"
#include "screen.cuh"

typedef Matrix<PADDED, PADDED> Definite;

// Overwrite the lower triangle with L, and the rest with anything. Return LAPACK's code.
int factor(Definite& a) {
    int code = 0;
    for_each_panel([&](auto rows, int start) {
        constexpr int ROWS = decltype(rows)::value;
        T x[ROWS][PANEL];
        int row[ROWS];  // A member with no row left repeats the last one, and stores nothing.
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            row[r] = start + member() + r * TEAM;
#pragma unroll
            for (int c = 0; c < PANEL; ++c) x[r][c] = a(min(row[r], N - 1), start + c);
        }
#pragma unroll 2
        for (int j = 0; j < (row[0] < N ? start : 0); ++j) {
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                const T left = -a(min(row[r], N - 1), j);
#pragma unroll
                for (int c = 0; c < PANEL; ++c)
                    x[r][c] = add_product(x[r][c], left, conjugate(a(start + c, j)));  // − Lij Lkj*
            }
        }
        sync_team();
#pragma unroll
        for (int b = 0; b < PANEL; ++b) {
            const int k = start + b;
            if (k >= N) break;
            // The team passes the top of column k around in row k, above the diagonal.
#pragma unroll
            for (int r = 0; r < smaller(parts(PANEL, TEAM), ROWS); ++r)
                if (k <= row[r] && row[r] < start + PANEL) a(k, row[r]) = x[r][b];
            sync_team();
            const Real pivot = real_of(a(k, k)), lift = stored_exponent(pivot) ? 1 : 0x1p32;
            const Real inverse = inverse_root(pivot * (lift * lift)) * lift;  // if subnormal too
            if (!(pivot > 0) && code == 0) code = k + 1;
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                x[r][b] = row[r] == k ? T(root(pivot, inverse)) : x[r][b] * inverse;
                const T weight = x[r][b] * -inverse;
#pragma unroll
                for (int c = b + 1; c < PANEL; ++c)
                    x[r][c] = add_product(x[r][c], weight, conjugate(a(k, start + c)));
            }
        }
        sync_team();
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
#pragma unroll
            for (int c = 0; c < PANEL; ++c)
                if (start + c <= row[r] && row[r] < N) a(row[r], start + c) = x[r][c];
        sync_team();
    });
    return code;
}

// Inlined, this rare step would change how the factorization's registers are allocated.
__noinline__ void shift_triangle(Definite& a, int shift) { shift_entries(a, shift, -N, 0); }

// The largest stored exponent in the lower triangle.
int lower_exponent(Definite& a) {
    return largest_exponent([&](int i, int j) { return i <= j ? hermitian(a, i, j) : T(0); });
}

// Start copying the lower triangles of `input` to a workspace of Definite matrices.
template <class Space> void fetch_lower(const Space& space, const View& input) {
    space.template each<N, N>(input, [&](const T& entry, int of, int i, int j) {
        if (i >= j) space.fetch(space.matrices(of)(i, j), entry);
    });
}

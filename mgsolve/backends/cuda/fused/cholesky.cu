// A = L Lᴴ, left-looking, from the lower triangle.

#include "panels.cuh"
#include "screen.cuh"

typedef Matrix<PADDED, PADDED> Square;
typedef Workspace<Square, int> Space;

// Overwrite the lower triangle with L, and return LAPACK's code.
int factor(Square& a) {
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
__noinline__ void shift_triangle(Square& a, int shift) { shift_entries(a, shift, -N, 0); }

// `norms` may be null.
KERNEL(Space)
void cholesky(i64 count, char* overflow, View input, T* lower, int* info, double* norms) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.each<N, N>(input, [&](const T& entry, int of, int i, int j) {
            if (i >= j) space.fetch(space.matrices(of)(i, j), entry);
        });
        finish_copies();
        Square& a = space.matrices();
        const auto given = [&](int i, int j) { return i <= j ? hermitian(a, i, j) : T(0); };
        const int exponent = largest_exponent(given);
        const bool finite = exponent != NO_EXPONENT;
        if (norms) {
            const double norm = one_norm([&](int i, int j) { return hermitian(a, i, j); });
            space.report(norms, finite ? norm : missing<double>());
        }
        // No step can overflow, but those on a tiny matrix would lose digits to underflow.
        const bool lifted = is_tiny(exponent), any = in_any_team(lifted);
        if (any) shift_triangle(a, lifted ? 2 * MARGIN : 0);
        const int failure = factor(a), code = finite ? failure : NOT_FINITE;
        if (any) shift_triangle(a, lifted ? -MARGIN : 0);
        space.report(info, code);
        if (member() == 0) space.vectors() = code;
        __syncthreads();
        space.each<N, N>(lower, [&](T& entry, int of, int i, int j) {
            const T x = i >= j ? space.matrices(of)(i, j) : T(0);
            entry = space.vectors(of) ? missing<T>() : x;
        });
    });
}

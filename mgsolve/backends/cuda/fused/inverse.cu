// A⁻¹ = U⁻¹ L⁻¹ P in the place of the factors, as LAPACK's getri makes it.
//
// A member works on every TEAM-th row, and holds a panel of it in registers. Each row is solved for
// by itself, which is what makes A⁻¹ A near to I.

#include "elimination.cuh"

typedef Workspace<Square, Pivoting> Space;

struct Rows {
    static constexpr int ROWS = parts(N, TEAM);
    Square& a;
    int start;
    T x[ROWS][PANEL];

    static int row(int r) { return min(member() + r * TEAM, N - 1); }

    template <class Visit> void each(Visit visit) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
#pragma unroll
            for (int c = 0; c < PANEL; ++c) visit(x[r][c], r, start + c);
    }

    // Subtract the finished columns from `first` to `stop`, times those rows of the factor.
    template <bool UPPER> void subtract(int first, int stop) {
#pragma unroll 2
        for (int j = first; j < stop; ++j) {
            T known[ROWS];
#pragma unroll
            for (int r = 0; r < ROWS; ++r) known[r] = UPPER && row(r) > j ? T(0) : -a(row(r), j);
            each([&](T& y, int r, int column) { y = add_product(y, known[r], a(j, column)); });
        }
    }

    // Solve with the panel's own triangle of U, or of L.
    template <bool UPPER> void solve() {
#pragma unroll
        for (int step = 0; step < PANEL; ++step) {
            const int b = UPPER ? step : PANEL - 1 - step, k = start + b;
            if (N % PANEL && k >= N) continue;
            const Divisor by(a(k, k));
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                if (UPPER) x[r][b] = by(x[r][b]);
#pragma unroll
                for (int c = UPPER ? b + 1 : 0; c < (UPPER ? PANEL : b); ++c)
                    x[r][c] = add_product(x[r][c], -x[r][b], a(k, start + c));
            }
        }
    }

    template <bool UPPER> void store() {
        sync_team();
        each([&](T y, int r, int column) {
            if (member() + r * TEAM < N && (!UPPER || row(r) <= column)) a(row(r), column) = y;
        });
        sync_team();
    }
};

void invert(Square& a) {
#pragma unroll 1
    for (int start = 0; start < N; start += PANEL) {  // Y U = I
        Rows rows{a, start};
        rows.each([&](T& y, int r, int column) { y = T(rows.row(r) == column); });
        rows.subtract<true>(0, start);
        rows.solve<true>();
        rows.store<true>();
    }
#pragma unroll 1
    for (int start = PADDED - PANEL; start >= 0; start -= PANEL) {  // Z L = Y
        Rows rows{a, start};
        rows.each([&](T& y, int r, int column) {
            y = rows.row(r) <= column ? a(rows.row(r), column) : T(0);
        });
        rows.subtract<false>(start + PANEL, N);
        rows.solve<false>();
        rows.store<false>();
    }
}

KERNEL(Space)
void inverse(i64 count, char* overflow, View input, T* inverses, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.fetch_all(input);
        finish_copies();
        Square& a = space.matrices();
        Pivoting& own = space.vectors();
        scale_if_unsafe(a, own);
        space.report(info, factor(space, input));
        invert(a);
        if (in_any_team(own.shift)) shift_entries(a, own.shift);
        // The swaps are not needed again, and make room for the place of each column in Z.
        FOR_EACH_MEMBER(k, 0, N) own.swaps[own.order[k]] = k;
        __syncthreads();
        space.each<N, N>(inverses, [&](T& entry, int of, int i, int j) {
            const Pivoting& its = space.vectors(of);
            entry = its.code ? missing<T>() : space.matrices(of)(i, its.swaps[j]);
        });
    });
}

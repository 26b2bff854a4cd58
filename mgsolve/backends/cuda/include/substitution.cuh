// Triangular solves, for WIDTH right-hand sides at a time.

#include "divisor.cuh"
#include "team.cuh"

typedef Matrix<N, WIDTH> RightHandSides;

// A member's rows of the right-hand sides: every TEAM-th. The team passes each finished row of the
// solution around in `rhs`, which in the end holds all of it.
struct Substitution {
    static constexpr int ROWS = parts(N, TEAM);
    RightHandSides& rhs;
    T x[ROWS][WIDTH];

    static int row(int r) { return member() + r * TEAM; }

    // Row i is row source(i) of `rhs`.
    template <class Source> Substitution(RightHandSides& rhs, Source source) : rhs(rhs) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
#pragma unroll
            for (int c = 0; c < WIDTH; ++c) x[r][c] = rhs(source(min(row(r), N - 1)), c);
        sync_team();
    }

    template <bool UPPER, class Entry> void solve(Entry entry, bool unit) {
#pragma unroll
        for (int turn = 0; turn < ROWS; ++turn) {
            const int r = UPPER ? ROWS - 1 - turn : turn, rows = smaller(TEAM, N - r * TEAM);
            const int own = min(row(r), N - 1);
            const Divisor by(unit ? T(1) : entry(own, own));
#pragma unroll(TEAM <= 8 ? 8 : 2)
            for (int step = 0; step < rows; ++step) {
                const int k = r * TEAM + (UPPER ? rows - 1 - step : step);
                T column[ROWS];
#pragma unroll
                for (int s = 0; s < ROWS; ++s) column[s] = -entry(min(row(s), N - 1), k);
                if (row(r) == k) {
#pragma unroll
                    for (int c = 0; c < WIDTH; ++c)
                        rhs(k, c) = x[r][c] = unit ? x[r][c] : by(x[r][c]);
                }
                sync_team();
#pragma unroll
                for (int s = UPPER ? 0 : r; s < (UPPER ? r + 1 : ROWS); ++s) {
                    if (s == r && (UPPER ? row(s) >= k : row(s) <= k)) continue;
#pragma unroll
                    for (int c = 0; c < WIDTH; ++c)
                        x[s][c] = add_product(x[s][c], column[s], rhs(k, c));
                }
            }
        }
        sync_team();
    }

    // Move row i of the solution to row target(i).
    template <class Target> void scatter(Target target) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
#pragma unroll
            for (int c = 0; c < WIDTH; ++c)
                if (row(r) < N) rhs(target(row(r)), c) = x[r][c];
    }
};

// Take the `k` columns of `b` through the workspace's `rhs`, WIDTH at a time, and on to `x`.
// prepare() is called once, when the first of them and all earlier copies have arrived.
template <class Space, class Prepare, class Solve, class Failed>
void solve_columns(const Space& space, View b, View x, int k, Prepare prepare, Solve solve,
                   Failed failed) {
    const auto fetch = [&](int width) {
        space.template each<N, WIDTH>(
            b,
            [&](const T& entry, int of, int i, int j) {
                start_copy<true>(space.vectors(of).rhs(i, j), entry);
            },
            width);
        finish_copies();
    };
    fetch(min(k, WIDTH));
    prepare();
    while (true) {
        solve();
        __syncthreads();
        space.template each<N, WIDTH>(
            x,
            [&](T& entry, int of, int i, int j) {
                entry = failed(of) ? missing<T>() : space.vectors(of).rhs(i, j);
            },
            min(k, WIDTH));
        if (WIDTH == 1 || (k -= WIDTH) <= 0) break;  // WIDTH is 1 only for one column.
        b.data += WIDTH * b.across;
        x.data += WIDTH * x.across;
        __syncthreads();
        fetch(min(k, WIDTH));
    }
}

// Triangular solves, for WIDTH right-hand sides at a time.

#include "divisor.cuh"
#include "safe_range.cuh"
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

// If the matrix was scaled, bring each right-hand side into the safe range too. Two bits for each
// say whether it rose or fell. Inlined, this rare step would cost the kernel registers.
template <class Vectors> __noinline__ unsigned scale_rhs(Vectors& own) {
    unsigned moves = 0;
#pragma unroll 1
    for (int c = 0; c < WIDTH; ++c) {
        Exponents found;
#pragma unroll 1
        for (int i = member(); i < (own.shift ? N : 0); i += TEAM) found.include(own.rhs(i, c));
        found.join([](int x) { return across_team(x, Larger()); });
#pragma unroll 1
        for (int i = member(); i < N; i += TEAM)
            own.rhs(i, c) = own.rhs(i, c) * power_of_two(found.shift());
        moves |= (found.shift() > 0 ? 1 : found.shift() < 0 ? 2 : 0) << 2 * c;
    }
    sync_team();
    return moves;
}

// Undo that on the solution, and also the matrix's shift.
template <class Vectors> void scale_solution(Vectors& own, unsigned moves) {
#pragma unroll 1
    for (int at = member(); at < N * WIDTH; at += TEAM) {
        const int i = at % N, c = at / N, move = moves >> 2 * c & 3;
        const int shift = move == 1 ? 2 * MARGIN : move ? -MARGIN : 0;
        own.rhs(i, c) = own.rhs(i, c) * power_of_two(own.shift - shift);
    }
}

// Call solve() on `own.rhs`, for a matrix that was multiplied by 2 ^ own.shift.
template <class Vectors, class Solve> void solve_scaled(Vectors& own, Solve solve) {
    const unsigned moves = in_any_team(own.shift) ? scale_rhs(own) : 0;
    solve();
    if (in_any_team(own.shift)) scale_solution(own, moves);
}

// P A = L U with LAPACK's partial pivoting, right-looking.

#include "divisor.cuh"
#include "panels.cuh"
#include "pivot_search.cuh"
#include "screen.cuh"

typedef Matrix<N, PADDED> Square;

struct Pivoting {
    short swaps[N];  // as LAPACK's, from 0
    short order[N];  // Row i of P A is row order[i] of A.
    // What the last panel's swaps come to: where each of its rows of U was, and where the row that
    // stood in that place has gone.
    short sources[PANEL], targets[PANEL];
    short code;
    short shift;  // The matrix was multiplied by 2 ^ shift to bring it into the safe range.
};

int best_row(Candidate own) {
    const auto better = [](Candidate x, Candidate y) { return Candidate::better(x, y); };
    return across_warps(best_of_lanes<LANES>(own, N), better).row;
}

// A member's rows of one panel. They stay in their registers: a swap exchanges their positions.
template <int ROWS> struct Panel {
    T x[ROWS][PANEL];
    int position[ROWS];
    short origin[ROWS];
    int start;

    Panel(Square& a, Pivoting& pivoting, int start) : start(start) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            position[r] = start + member() + r * TEAM;
            const int i = min(position[r], N - 1);
            origin[r] = start ? pivoting.order[i] : i;
            if (position[r] >= N) position[r] = -1;
#pragma unroll
            for (int c = 0; c < PANEL; ++c) x[r][c] = a(i, start + c);
        }
        sync_team();
    }

    // Choose the pivot of column b, and put the rest of its row in its place in U.
    void pivot(Square& a, Pivoting& pivoting, int b) {
        const int k = start + b;
        Real largest = -1;
        int row = N;
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const Real size = fmax(pivot_size(x[r][b]), Real(0));  // A NaN counts as 0.
            if (position[r] >= k && (size > largest || (size == largest && position[r] < row)))
                largest = size, row = position[r];
        }
        const int chosen = best_row(Candidate::of(largest, row));
        if (member() == 0) pivoting.swaps[k] = chosen;
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
            position[r] = position[r] == chosen ? k : position[r] == k ? chosen : position[r];
        if (TEAM == 1 || row == chosen) {
#pragma unroll
            for (int c = b; c < PANEL; ++c) {
                T entry = x[0][c];
#pragma unroll
                for (int r = 1; r < ROWS; ++r)
                    if (position[r] == k) entry = x[r][c];
                a(k, start + c) = entry;
            }
        }
        sync_team();
    }

    // Under a pivot of zero there are only zeros, which stay.
    void eliminate(Square& a, int b) {
        const int k = start + b;
        const Divisor by(a(k, k) == T(0) ? T(1) : a(k, k));
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            x[r][b] = by.bounded(x[r][b]);  // nonsense in a finished row, but not stored
#pragma unroll
            for (int c = b + 1; c < PANEL; ++c)
                x[r][c] = add_product(x[r][c], -x[r][b], a(k, start + c));
        }
    }

    void store_multipliers(Square& a, Pivoting& pivoting) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            if (position[r] >= 0) pivoting.order[position[r]] = origin[r];
            if (PANEL < N && position[r] >= 0) {
                const int was = member() + r * TEAM, is = position[r] - start;
                if (is < PANEL) pivoting.sources[is] = start + was;
                if (was < PANEL) pivoting.targets[was] = start + is;
            }
#pragma unroll
            for (int c = 0; c < PANEL; ++c)
                if (position[r] > start + c) a(position[r], start + c) = x[r][c];
        }
        sync_team();
    }

    // A22 − L21 U12. Loads run one turn ahead, and those of the finished rows bring U12 closer.
    void update(Square& a) {
        constexpr int COLUMNS = PANEL % 4 == 0 && ROWS * sizeof(T) <= 8 ? 4 : PANEL % 2 ? 1 : 2;
        const int stop = start + PANEL;
        T y[ROWS][COLUMNS], ahead[ROWS][COLUMNS];
        const auto load = [&](int j) {
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
#pragma unroll
                for (int r = 0; r < ROWS; ++r) ahead[r][c] = a(max(position[r], start), j + c);
        };
        if (position[0] >= 0 && stop < N) load(stop);
#pragma unroll 1
        for (int j = stop; j < (position[0] >= 0 ? N : 0); j += COLUMNS) {
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
#pragma unroll
                for (int r = 0; r < ROWS; ++r) y[r][c] = ahead[r][c];
            if (j + COLUMNS < N) load(j + COLUMNS);
#pragma unroll
            for (int b = 0; b < PANEL; ++b)
#pragma unroll
                for (int c = 0; c < COLUMNS; ++c)
#pragma unroll
                    for (int r = 0; r < ROWS; ++r)
                        y[r][c] = add_product(y[r][c], -x[r][b], a(start + b, j + c));
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
#pragma unroll
                for (int r = 0; r < ROWS; ++r)
                    if (position[r] >= stop) a(position[r], j + c) = y[r][c];
        }
        sync_team();
    }
};

// Apply a panel's swaps to the other columns, a member each, and make U12 = L11⁻¹ A12.
template <bool WITH_L> void finish_rows(Square& a, const Pivoting& pivoting, int start) {
#pragma unroll 1
    for (int other = (WITH_L ? 0 : start) + member(); other < larger(N - PANEL, start);
         other += TEAM) {
        const int j = other < start ? other : other + PANEL;
        T u[PANEL];
        const int rows = N % PANEL ? min(PANEL, N - start) : PANEL;
#pragma unroll
        for (int b = 0; b < PANEL; ++b)
            if (b < rows) u[b] = a(pivoting.sources[b], j);
        in_batches<4, false>(
            0, rows, [&](int b) { return a(start + b, j); },
            [&](int b, T x, int) {
                if (pivoting.targets[b] >= start + PANEL) a(pivoting.targets[b], j) = x;
            });
#pragma unroll
        for (int b = 0; b < PANEL; ++b) {
            if (start + b >= N) break;
            if (j > start) {
#pragma unroll
                for (int c = 0; c < b; ++c)
                    u[b] = add_product(u[b], -a(start + b, start + c), u[c]);
            }
        }
#pragma unroll
        for (int b = 0; b < PANEL; ++b)
            if (start + b < N) a(start + b, j) = u[b];
    }
    sync_team();
}

// Bring the team's matrix into the safe range. All of it is read only if its first column and its
// diagonal are outside that range, as they are when all the entries are.
void scale_if_unsafe(Square& a, Pivoting& pivoting) {
    int sample = 0;
    FOR_EACH_MEMBER(i, 0, N)
        sample = max(sample, max(stored_exponent(a(i, 0)), stored_exponent(a(i, i))));
    sample = across_team(sample, Larger());
    if (member() == 0) pivoting.shift = 0;
    const bool unsafe = is_tiny(sample) || (is_huge(sample) && sample != NO_EXPONENT);
    if (in_any_team(unsafe)) scale_into_range(a, unsafe, pivoting.shift);
}

// Overwrite this team's matrix, a copy of its one in `input`, with L and U, and return its code.
// Without WITH_L, only U and the swaps are right.
//
// NaN or inf anywhere in a square reaches a pivot. So does an overflow, and only then is it worth
// looking at the input to tell which it was.
template <bool WITH_L = true, class Space> int factor(const Space& space, const View& input) {
    Square& a = space.matrices();
    Pivoting& pivoting = space.vectors();
    int code = 0, exponent = 0;
    for_each_panel([&](auto rows, int start) {
        Panel<decltype(rows)::value> panel(a, pivoting, start);
#pragma unroll
        for (int b = 0; b < PANEL; ++b) {
            const int k = start + b;
            if (k >= N) break;
            panel.pivot(a, pivoting, b);
            if (a(k, k) == T(0) && code == 0) code = k + 1;
            exponent = max(exponent, stored_exponent(a(k, k)));
            panel.eliminate(a, b);
        }
        if (WITH_L || start + PANEL < N) panel.store_multipliers(a, pivoting);
        if constexpr (PANEL < N) {
            if (WITH_L || start + PANEL < N) finish_rows<WITH_L>(a, pivoting, start);
            panel.update(a);
        }
    });
    int broken = 0;
    if (exponent == NO_EXPONENT) {
#pragma unroll 1
        for (int at = member(); at < N * N && !broken; at += TEAM)
            broken = !is_finite(input(space.first + team(), at / N, at % N));
    }
    if (across_team(broken, Larger())) code = NOT_FINITE;
    if (member() == 0) pivoting.code = code;
    return code;
}

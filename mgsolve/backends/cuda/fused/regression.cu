// Least squares for many right-hand sides, each with rows and weights of its own, in one pass.
//
// A team of TEAM lanes takes a problem [A b] with N + 1 columns. It streams the rows through its
// registers, HEIGHT at a time, and folds them into a triangle [R z] with one Householder reflector
// for each column. A member holds every TEAM-th column. Nothing is scaled, and no rank is found: a
// problem that may need either is marked for the caller to solve.

#include "doubt.cuh"
#include "staging.cuh"

// What is written, in the order of regression.py's _OUTPUTS.
enum Output { TRIANGLES, SOLUTION, ERRORS, COVARIANCE };

constexpr int COLUMNS = parts(N + 1, TEAM), LAST = N / TEAM;  // b is some member's LAST column

// A column with fewer squares is dropped, which is harmless while the whole is within these bounds.
constexpr double NEGLIGIBLE = 0x1p-960, LEAST = 0x1p-600, MOST = 0x1p600;
constexpr int EXPONENT_RANGE = 300;

int member() { return threadIdx.x % TEAM; }
int column(int c) { return member() + c * TEAM; }

template <class V> V from_member(V x, int which) {
    if constexpr (TEAM == 1) return x;
    else return from_lane<TEAM>(x, which);
}
template <class V> V team_sum(V x) { return across_lanes<TEAM>(x, Sum()); }

#define FOR_EACH_OWN_COLUMN(c, first) _Pragma("unroll") for (int c = first; c < COLUMNS; ++c)
#define FOR_EACH_ROW(i) _Pragma("unroll") for (int i = 0; i < HEIGHT; ++i)

struct Triangle {
    T r[COLUMNS][N] = {};
    Real squares = 0;  // of what the reflectors leave of b

    // Entry (i, k), for all members.
    T at(int i, int k) const { return from_member(r[k / TEAM][i], k % TEAM); }

    __forceinline__ void fold(T (&x)[COLUMNS][HEIGHT]) {
        FOR_EACH_OWN_COLUMN(c, 0) {
            UNROLLED_IF_ALONE for (int owner = 0; owner < smaller(TEAM, N - c * TEAM); ++owner) {
                const int k = c * TEAM + owner;
                T u[HEIGHT];
                Real sums[2] = {0, 0};
                FOR_EACH_ROW(i) sums[i % 2] += squared(u[i] = from_member(x[c][i], owner));
                const Real top = from_member(real_of(r[c][k]), owner), below = sums[0] + sums[1];
                const Real all = fma(top, top, below);
                const bool needless = below == 0 || all < NEGLIGIBLE;
                const Real safe = needless ? 1 : all, inverse = inverse_root(safe);
                const Real beta = -copysign(root(safe, inverse), top), head = top - beta;
                const Real gamma = needless ? 0 : inverse * reciprocal(fabs(head));
                FOR_EACH_OWN_COLUMN(d, c + (TEAM == 1)) {
                    T dot = T(0);
                    FOR_EACH_ROW(i) dot = add_product(dot, conjugate(u[i]), x[d][i]);
                    const bool finished = d == c && member() <= owner;
                    const T weight = finished ? T(0) : (dot + r[d][k] * head) * -gamma;
                    r[d][k] += weight * head;
                    FOR_EACH_ROW(i) x[d][i] = add_product(x[d][i], weight, u[i]);
                }
                if (column(c) == k && !needless) r[c][k] = T(beta);
            }
        }
        FOR_EACH_ROW(i) squares += squared(x[LAST][i]);
    }

    // The sum of term(c) over the columns of R from `first` on.
    template <class Term> auto over_columns(int first, Term term) const {
        decltype(term(0)) sum = Real(0);
        FOR_EACH_OWN_COLUMN(c, 0)
            if (first <= column(c) && column(c) < N) sum += term(c);
        return team_sum(sum);
    }
    Real row_squares(int i) const {
        return over_columns(i, [&](int c) { return squared(r[c][i]); });
    }
    __forceinline__ Real size() const {
        Real sum = 0;
        UNROLLED_IF_ALONE for (int i = 0; i < N; ++i) sum += row_squares(i);
        return sum;
    }

    // Overwrite z with R⁻¹ z by substitution, and R with its inverse.
    __forceinline__ void solve_and_invert() {
        const bool has_z = column(LAST) == N;
        UNROLLED_IF_ALONE for (int k = N - 1; k >= 0; --k) {
            const T x = r[LAST][k] / real_of(at(k, k));
            UNROLLED_IF_ALONE for (int i = 0; i < k; ++i) {
                const T y = add_product(r[LAST][i], -at(i, k), x);
                if (has_z) r[LAST][i] = y;
            }
            if (has_z) r[LAST][k] = x;
        }
        UNROLLED_IF_ALONE for (int k = 0; k < N; ++k) {
            const Real inverse = reciprocal(real_of(at(k, k)));
            FOR_EACH_OWN_COLUMN(c, 0)
                if (k <= column(c) && column(c) < N)
                    r[c][k] = column(c) == k ? T(inverse) : r[c][k] * inverse;
            UNROLLED_IF_ALONE for (int i = 0; i < k; ++i) {
                const T above = -at(i, k);
                FOR_EACH_OWN_COLUMN(c, 0)
                    if (k <= column(c) && column(c) < N)
                        r[c][i] = add_product(column(c) == k ? T(0) : r[c][i], above, r[c][k]);
            }
        }
    }
};

struct Stages {
    Stage<Stored<A_TYPE>, N, A_ORDER> a;
    Stage<Stored<B_TYPE>, 1, B_ORDER> b;
    Stage<Stored<W_TYPE>, 1, W_ORDER> weights;
};
struct Inputs {
    Rows<Stored<A_TYPE>, N, A_ORDER> a;
    Rows<Stored<B_TYPE>, 1, B_ORDER> b;
    Rows<Stored<W_TYPE>, 1, W_ORDER> weights;
};

// What the team has seen of its problem besides the triangle.
struct Seen {
    int rows = 0;
    int exponent = 0;  // the largest stored one in b, and at least 1 unless b is zero

    bool in_range() const {
        return exponent == 0 || abs(exponent - EXPONENT_BIAS) < EXPONENT_RANGE;
    }
};

// Load the rows that have arrived, weighted, and with zeros for those that are left out.
__forceinline__ void load(T (&x)[COLUMNS][HEIGHT], Inputs& in, int rows, bool omit, Seen& seen) {
    FOR_EACH_ROW(i) {
        const T y = in.b(i, 0);
        const Real weight = W_ORDER == ABSENT ? 1 : real_of(in.weights(i, 0));
        const bool kept = i < rows && !(omit && y != y) && weight != 0;
        const Real factor = weight * inverse_root(weight);  // NaN for a weight that is not allowed
        const auto weighted = [&](T z) { return W_ORDER == ABSENT ? z : z * factor; };
        FOR_EACH_OWN_COLUMN(c, 0)
            x[c][i] =
                !kept || column(c) > N ? T(0) : weighted(column(c) == N ? y : in.a(i, column(c)));
        seen.rows += kept;
        if (kept) seen.exponent = max(seen.exponent, max(stored_exponent(weighted(y)), y != T(0)));
    }
}

// Problem (segment, matrix, j) is that segment of `length` rows, with column j of b.
//
// Each result has a column for each j. `ranks` gets N, 0 for no rows, or −1 if the caller must
// solve. TRIANGLES are (matrix, j, segment, N + 1, N + 1) instead, and begin with NaN in that case.
// `given`, unless it is null, says how many observations the rows of each problem stand for.
extern "C" __global__ void __launch_bounds__(THREADS)
    regression(View a, View b, View weights, i64 count, i64 m, i64 k, i64 length, i64 omit,
               const i64* given, double cutoff, T* first, Real* errors, Real* residuals, int* ranks,
               i64* counts) {
    __shared__ __align__(16) char bytes[THREADS / 32][sizeof(Stages)];
    const i64 segments = (m + length - 1) / length, total = segments * count * k;
    FOR_EACH_BLOCK(group, (total * TEAM + THREADS - 1) / THREADS) {
        // A team with no problem of its own repeats the last one, and stores nothing.
        const i64 wanted = (group * THREADS + threadIdx.x) / TEAM, problem = min(wanted, total - 1);
        const i64 j = problem % k, matrix = problem / k % count, segment = problem / k / count;
        const i64 top = segment * length;
        Stages& stages = *reinterpret_cast<Stages*>(bytes[threadIdx.x / 32]);
        Inputs in{{stages.a, a, matrix, top, 0},
                  {stages.b, b, matrix, top, j},
                  {stages.weights, weights, matrix, top, j}};
        const auto fetch = [&](int rows) {
            __syncwarp();
            in.a.fetch(rows), in.b.fetch(rows), in.weights.fetch(rows);
        };
        Triangle triangle;
        Seen seen;
        int rows = min(length, m - top);
        fetch(rows);
#pragma unroll 1
        for (int done = 0; done < length; done += HEIGHT) {
            T x[COLUMNS][HEIGHT];
            finish_warps_copies();
            load(x, in, rows, omit, seen);
            in.a.advance(), in.b.advance(), in.weights.advance();
            fetch(rows -= HEIGHT);
            triangle.fold(x);
        }

        const Real size = triangle.size(), squares = from_member(triangle.squares, N % TEAM);
        const i64 observations = !given ? seen.rows : segment ? 0 : given[matrix * k + j];
        const bool empty = given ? given[matrix * k + j] == 0 : seen.rows == 0;
        const bool in_range = LEAST < size && size < MOST && seen.in_range();
        const bool stores = wanted < total && column(LAST) == N;
        if constexpr (OUTPUT == TRIANGLES) {
            const i64 index = (matrix * k + j) * segments + segment;
            const bool usable = in_range || empty || (given && size == 0);  // or a long gap
            T* out = first + index * (N + 1) * (N + 1);
            FOR_EACH_OWN_COLUMN(c, 0) {
                if (wanted >= total || column(c) > N) continue;
                UNROLLED_IF_ALONE for (int i = 0; i < N; ++i) out[i * (N + 1) + column(c)] =
                    triangle.r[c][i];
                out[N * (N + 1) + column(c)] = T(column(c) == N ? sqrt(squares) : 0);
                if (column(c) == 0 && !usable) out[0] = missing<T>();
            }
            if (stores) counts[index] = observations;
            continue;
        }

        triangle.solve_and_invert();
        const Real inverse_size = triangle.size();
        const bool sure = in_range && inverse_size < MOST && !doubt_of(size, inverse_size, cutoff);
        const i64 index = matrix * k + j;
        const auto place = [&](int row, int of) { return (matrix * of + row) * k + j; };
        const Real nothing = OUTPUT == SOLUTION ? 0 : missing<Real>();
        const Real variance = observations > N ? squares / (observations - N) : missing<Real>();
        if (stores) ranks[index] = empty ? 0 : sure ? N : -1;
        if (stores && OUTPUT != COVARIANCE) residuals[index] = empty ? nothing : squares;
        if (stores && counts) counts[index] = observations;
        UNROLLED_IF_ALONE for (int i = 0; i < N; ++i) {
            if (stores && OUTPUT != COVARIANCE)
                first[place(i, N)] = empty ? from_parts<T>(nothing, nothing) : triangle.r[LAST][i];
            if constexpr (OUTPUT == ERRORS) {
                const Real error = sqrt(variance) * sqrt(triangle.row_squares(i));
                if (stores) errors[place(i, N)] = error;
            }
            if constexpr (OUTPUT == COVARIANCE) {
                UNROLLED_IF_ALONE for (int other = 0; other <= i; ++other) {
                    const T sum = triangle.over_columns(i, [&](int c) {
                        return triangle.r[c][i] * conjugate(triangle.r[c][other]);
                    });
                    const T entry = (i == other ? T(real_of(sum)) : sum) * variance;
                    if (stores) first[place(other * N + i, N * N)] = conjugate(entry);
                    if (stores) first[place(i * N + other, N * N)] = entry;
                }
            }
        }
    }
}

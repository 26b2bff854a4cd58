// Householder reflections, with LAPACK's signs. A member takes every TEAM-th column.

#include "screen.cuh"

// Matrices are scaled so that their largest entry is near 2 ^ TOP. That leaves room for sums of
// squares above, and puts a vector whose squares are NEGLIGIBLE far below any rounding error.
constexpr int TOP = IS_SINGLE ? 40 : 340;
constexpr Real NEGLIGIBLE = IS_SINGLE ? 0x1p-90 : 0x1p-960;

// The steps are unrolled if BLOCKING covers them all. Otherwise it is the size of a batch of loads.
constexpr bool UNROLL = TEAM == 1 || BLOCKING >= larger(M, N);
constexpr int STEPS_AT_ONCE = UNROLL ? N : 1;
constexpr int BATCH = UNROLL ? 4 : smaller(BLOCKING, 16);

Scale to_top(int stored_exponent) { return TOP + EXPONENT_BIAS - stored_exponent; }
Scale from_top(int stored_exponent) { return stored_exponent - TOP - EXPONENT_BIAS; }

// H = I − gamma u uᴴ, where u is `head` followed by the column as it stands below the diagonal.
struct Reflector {
    T head, gamma;
};

// The reflector with Hᴴ x = beta e₁, for the entries of column j from row k to row `stop`.
template <class A> Reflector reflector(A& a, int k, int stop, int j, Real& beta) {
    Real below = 0;
    FOR_EACH_MEMBER(i, k + 1, stop) below += squared(a(i, j));
    below = across_team(below, Sum());
    const T top = a(k, j);
    const Real all = below + squared(top);
    const bool needless = all < NEGLIGIBLE || (below == 0 && imag_of(top) == 0);
    const Real inverse = inverse_root(needless ? 1 : all), sign = -copysign(Real(1), real_of(top));
    beta = needless ? real_of(top) : sign * root(all, inverse);
    const T head = needless ? T(1) : top - T(beta);
    return {head, needless ? T(0) : head * reciprocal(squared(head)) * (-sign * inverse)};
}

struct Pair {
    T u, x;
};

// uᴴ x, for the u in column `of` and the x in column j, both without their first entries.
template <class A> T overlap(A& a, int k, int stop, int of, int j) {
    T sums[2] = {T(0), T(0)};
    in_batches<BATCH, UNROLL>(
        k + 1, stop, [&](int i) { return Pair{a(i, of), a(i, j)}; },
        [&](int, Pair p, int slot) {
            sums[slot % 2] = add_product(sums[slot % 2], conjugate(p.u), p.x);
        });
    return sums[0] + sums[1];
}

// x ← (I − gamma u uᴴ) x for the same two, where x begins with `top`.
template <class A> void reflect(A& a, int k, int stop, int of, int j, T head, T gamma, T top) {
    const T weight = -gamma * add_product(overlap(a, k, stop, of, j), conjugate(head), top);
    in_batches<BATCH, UNROLL>(
        k + 1, stop, [&](int i) { return Pair{a(i, of), a(i, j)}; },
        [&](int i, Pair p, int) { a(i, j) = add_product(p.x, p.u, weight); });
    a(k, j) = add_product(top, head, weight);
}

// Clear column j of a ROWS×COLUMNS matrix below row k, and apply Hᴴ to the later columns. The
// column itself stays as it is, to serve as u.
template <int ROWS, int COLUMNS, class A>
void clear_column(A& a, int k, int j, Reflector& kept, Real& diagonal) {
    Real beta;
    const Reflector h = reflector(a, k, ROWS, j, beta);
    FOR_EACH_MEMBER(later, j + 1, COLUMNS)
        reflect(a, k, ROWS, j, later, h.head, conjugate(h.gamma), a(k, later));
    if (member() == 0) kept = h, diagonal = beta;
    sync_team();
}

// Overwrite the reflectors in columns FIRST and on with the leading columns of their product.
// FIRST is 0, or 1 for a product that begins with a row and a column of the identity.
template <int ROWS, int COLUMNS, int FIRST, class A> void accumulate(A& a, const Reflector* all) {
#pragma unroll STEPS_AT_ONCE
    for (int k = COLUMNS - 1; k >= FIRST; --k) {
        const Reflector h = all[k];
        FOR_EACH_MEMBER(j, k + 1, COLUMNS) reflect(a, k, ROWS, k, j, h.head, h.gamma, T(0));
        sync_team();
        const T weight = -h.gamma * conjugate(h.head);
        FOR_EACH_MEMBER(i, k, ROWS)
            a(i, k) = i == k ? add_product(T(1), h.head, weight) : a(i, k) * weight;
        sync_team();
    }
    if constexpr (FIRST) {
        FOR_EACH_MEMBER(i, 0, ROWS) a(i, 0) = a(0, i) = T(i == 0);
        sync_team();
    }
}

// Screen and scale the matrix, of which `entry` gives the entries and `a` gets them. One that is
// not finite becomes zero, since an iteration on it might never end.
template <class A, class Entry, class Notes> void normalize(A& a, Entry entry, Notes& notes) {
    const int exponent = largest_exponent(entry);
    const bool finite = exponent != NO_EXPONENT;
    const Scale scale = to_top(exponent);
    sync_team();
    FOR_EACH_MEMBER(j, 0, N)
        in_batches<BATCH, UNROLL>(
            0, M, [&](int i) { return entry(i, j); },
            [&](int i, T x, int) { a(i, j) = finite ? scale(x) : T(0); });
    if (member() == 0) notes.exponent = exponent, notes.code = finite ? 0 : NOT_FINITE;
    sync_team();
}

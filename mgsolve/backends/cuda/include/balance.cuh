// Ready a general matrix for the QR iteration, as LAPACK's gebal does: permute it, and scale it.
//
// A team is one thread or a whole warp here, so it may branch by itself.

#include "screen.cuh"

static_assert(TEAM == 1 || TEAM == 32);

#define FOR_OWN(i, start, stop) \
    _Pragma("unroll 2") for (int i = (start) + member(); i < (stop); i += TEAM)

// Row i of the balanced matrix is row order[i] of the original, over 2 ^ exponents[i].
struct Similarity {
    short order[N], exponents[N];
    int shift;  // The whole matrix has been multiplied by 2 to this even power.
};

// Bring the largest entry near 2 ^ top. It returns false, with nothing done, for NaN or inf.
template <class A> bool scale_to(A& a, int top, Similarity& similarity) {
    const int largest = largest_exponent([&](int i, int j) { return a(i, j); });
    if (largest == NO_EXPONENT) return false;
    const int before = similarity.shift;
    const int shift =
        min(top + EXPONENT_BIAS - largest, 2 * EXPONENT_BIAS - 2 - max(before, 0)) & ~1;
    const Scale scale = shift;
    sync_team();
    FOR_OWN(at, 0, N * N) a(at % N, at / N) = scale(a(at % N, at / N));
    if (member() == 0) similarity.shift = before + shift;
    sync_team();
    return true;
}

template <class V> void exchange(V& x, V& y) {
    const V first = x;
    x = y, y = first;
}

// Move the rows and columns that show an eigenvalue by their zeros to the ends. The rest are those
// from `low` up to `high`.
template <class A> void isolate(A& a, Similarity& similarity, int& low, int& high) {
    low = 0, high = N;
#pragma unroll 1
    for (bool rows = true; low < high;) {
        int found = -1;
        FOR_OWN(i, low, high) {
            int j = low;
            while (j < high && (j == i || (rows ? a(i, j) : a(j, i)) == T(0))) ++j;
            if (j == high) found = max(found, rows ? i : N - 1 - i);
        }
        found = across_team(found, Larger());
        if (found < 0 && !rows) return;
        if (found < 0) {
            rows = false;
            continue;
        }
        const int i = rows ? found : N - 1 - found, place = rows ? --high : low++;
        sync_team();
        FOR_OWN(j, 0, N) exchange(a(i, j), a(place, j));
        sync_team();
        FOR_OWN(j, 0, N) exchange(a(j, i), a(j, place));
        if (member() == 0) exchange(similarity.order[i], similarity.order[place]);
        sync_team();
    }
}

// Scale by powers of two until each of these rows is about as large as its column.
template <class A> void balance(A& a, Similarity& similarity, int low, int high) {
    constexpr int WIDEST = IS_SINGLE ? 50 : 500, MOST_PASSES = 50;
    bool changed = true;
#pragma unroll 1
    for (int pass = 0; changed && pass < MOST_PASSES; ++pass) {
        changed = false;
#pragma unroll 1
        for (int i = low; i < high; ++i) {
            Real row = 0, column = 0;
            FOR_OWN(j, 0, N) row += pivot_size(a(i, j)), column += pivot_size(a(j, i));
            row = across_team(row, Sum()), column = across_team(column, Sum());
            const int before = similarity.exponents[i];
            const int wanted = before + (stored_exponent(row) - stored_exponent(column)) / 2;
            const int after = max(min(wanted, WIDEST), -WIDEST);
            const Real up = power_of_two(after - before), down = power_of_two(before - after);
            if (!(column * up + row * down < Real(0.95) * (column + row))) continue;
            sync_team();
            FOR_OWN(j, 0, N) if (j != i) a(i, j) = a(i, j) * down, a(j, i) = a(j, i) * up;
            if (member() == 0) similarity.exponents[i] = after;
            sync_team();
            changed = true;
        }
    }
}

// Permute, balance if `scaled`, and leave the largest entry near 1. It is false for NaN or inf.
template <class A> bool prepare(A& a, Similarity& similarity, bool scaled) {
    FOR_OWN(i, 0, N) similarity.order[i] = i, similarity.exponents[i] = 0;
    if (member() == 0) similarity.shift = 0;
    sync_team();
    // At the top of the range no small entry is lost before balancing has seen it.
    if (!scale_to(a, EXPONENT_BIAS - 18, similarity)) return false;
    int low, high;
    isolate(a, similarity, low, high);
    if (scaled) balance(a, similarity, low, high);
    return scale_to(a, 0, similarity);
}

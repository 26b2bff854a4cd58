// The Schur form Zᴴ A Z by the shifted QR iteration, as LAPACK's gehrd and lahqr make it.
//
// A real matrix stays real, with a 2×2 block on the diagonal for each pair of complex eigenvalues.
// Without VECTORS there is no Z, and only the eigenvalues are right.

#include "balance.cuh"

typedef complex<Real> C;

constexpr Real TINY = IS_SINGLE ? 0x1p-100 : 0x1p-960;  // negligible in a matrix of norm 1

struct Spectrum {
    C values[N];  // Of a real matrix's pair, the one with the positive imaginary part is first.
    C spare[N];
    Similarity similarity;
    int code;

    bool starts_pair(int k) const { return !IS_COMPLEX && values[k].im > 0; }
    bool ends_pair(int k) const { return !IS_COMPLEX && values[k].im < 0; }
};

Real size_of(C x) { return fabs(x.re) + fabs(x.im); }
Real square_of(C x) { return fma(x.re, x.re, x.im * x.im); }

// The power of two that brings a size near 1.
Real unit_for(Real size) { return power_of_two(EXPONENT_BIAS - stored_exponent(size)); }

// The principal square root. On the negative real axis it has the sign of the imaginary part.
C square_root(C x) {
    const Real larger = sqrt((hypot(x.re, x.im) + fabs(x.re)) / 2);
    const Real other = larger == 0 ? 0 : fabs(x.im) / (2 * larger);
    return x.re >= 0 ? C(larger, copysign(other, x.im)) : C(other, copysign(larger, x.im));
}

// I − gamma u uᴴ takes a vector to `beta` times the first unit vector. u is that vector times
// `unit`, with `head` as its first entry. It is made from that entry and the sum of all squares.
struct Householder {
    T head, beta;
    Real gamma;

    Householder(T top, Real squares, Real unit) {
        const Real length = root(squares, inverse_root(squares)), own = squared(top);
        const Real inverse = IS_COMPLEX && own > TINY ? inverse_root(own) : 0;
        const T phase = inverse ? top * inverse : T(copysign(Real(1), real_of(top)));
        head = top + phase * length, beta = phase * (-length * reciprocal(unit));
        gamma = reciprocal(length * (length + (inverse ? own * inverse : fabs(real_of(top)))));
    }
};

template <class A, class Z> void reduce_to_hessenberg(A& h, Z& z, Spectrum& spectrum) {
    T* u = reinterpret_cast<T*>(spectrum.spare);
    if constexpr (VECTORS) {
        FOR_OWN(at, 0, N * N) z(at % N, at / N) = T(at % N == at / N);
    }
#pragma unroll 1
    for (int k = 1; k < N - 1; ++k) {
        Real below = 0, squares = 0;
        FOR_OWN(i, k + 1, N) below = max(below, pivot_size(h(i, k - 1)));
        below = across_team(below, Larger());
        const Real unit = unit_for(max(max(below, TINY), pivot_size(h(k, k - 1))));
        const T top = h(k, k - 1) * unit;
        sync_team();
        FOR_OWN(i, k + 1, N) squares += squared(u[i] = h(i, k - 1) * unit), h(i, k - 1) = T(0);
        if (below < TINY) continue;
        const Householder r(top, across_team(squares, Sum()) + squared(top), unit);
        if (member() == 0) u[k] = r.head, h(k, k - 1) = r.beta;
        sync_team();
        const auto reflect = [&](auto&& entry, bool from_right) {
            const auto of_u = [&](int i) { return from_right ? conjugate(u[i]) : u[i]; };
            T sum = T(0);
#pragma unroll 2
            for (int i = k; i < N; ++i) sum = add_product(sum, conjugate(of_u(i)), entry(i));
            sum = sum * -r.gamma;
#pragma unroll 2
            for (int i = k; i < N; ++i) entry(i) = add_product(entry(i), of_u(i), sum);
        };
        FOR_OWN(j, k, N) reflect([&](int i) -> T& { return h(i, j); }, false);
        sync_team();
        FOR_OWN(i, 0, N) {
            reflect([&](int j) -> T& { return h(i, j); }, true);
            if constexpr (VECTORS) reflect([&](int j) -> T& { return z(i, j); }, true);
        }
        sync_team();
    }
    sync_team();
}

// Apply to the `count` rows and columns from k on, which are 2 or 3, the reflector of (x, y, w).
// The rows from `low` to `high` are still coupled. It returns what is left of the vector.
template <class A, class Z>
T reflect_bulge(A& h, Z& z, int k, int count, int low, int high, T x, T y, T w) {
    const Real below = pivot_size(y) + pivot_size(w), unit = unit_for(pivot_size(x) + below);
    if (below == 0) return x;
    x = x * unit, y = y * unit, w = w * unit;
    const Householder r(x, squared(x) + squared(y) + squared(w), unit);
    const bool third = !IS_COMPLEX && count == 3;
    const auto apply = [&](T& first, T& second, T& last, T a, T b) {
        const T p = first, q = second, s = third ? last : T(0);
        const T sum = add_product(add_product(conjugate(a) * p, conjugate(b), q), w, s) * -r.gamma;
        first = add_product(p, a, sum), second = add_product(q, b, sum);
        if (third) last = add_product(s, w, sum);
    };
    const int end = k + count - 1;
    sync_team();
    FOR_OWN(j, k, VECTORS ? N : high + 1) apply(h(k, j), h(k + 1, j), h(end, j), r.head, y);
    sync_team();
    const T a = conjugate(r.head), b = conjugate(y);
    FOR_OWN(i, VECTORS ? 0 : low, min(end + 1, high) + 1)
    apply(h(i, k), h(i, k + 1), h(i, end), a, b);
    if constexpr (VECTORS) {
        FOR_OWN(i, 0, N) apply(z(i, k), z(i, k + 1), z(i, end), a, b);
    }
    return r.beta;
}

// The eigenvalues of the 2×2 block that ends in row k. `nearer` is the one nearer its last entry d,
// and (other − d, c) is the eigenvector of the `other`. A real block's pair has `other` above.
struct Block {
    C nearer, other, gap;

    template <class A> Block(A& h, int k) {
        const T a = h(k - 1, k - 1), b = h(k - 1, k), c = h(k, k - 1), d = h(k, k);
        const Real size = max(pivot_size(a - d) + pivot_size(b) + pivot_size(c), TINY);
        const Real unit = unit_for(size), back = reciprocal(unit);
        const T half = (a - d) * (unit / 2), coupling = b * unit * (c * unit);
        const T discriminant = add_product(coupling, half, half);
        if (!IS_COMPLEX && real_of(discriminant) < 0) {
            gap = C(real_of(half), sqrt(-real_of(discriminant))) * back;
            other = C(real_of(a + d) / 2, gap.im), nearer = conjugate(other);
            return;
        }
        const C own = IS_COMPLEX ? square_root(discriminant) : C(sqrt(real_of(discriminant)));
        const T step = from_parts<T>(own.re, own.im);
        const T far = real_of(conjugate(half) * step) < 0 ? half - step : half + step;
        gap = far * back, other = gap + C(d);
        nearer = far == T(0) ? d : d - coupling / far * back;
    }
};

// Can the entry to the left of the diagonal in row k be dropped? Ahues and Tisseur's test keeps
// small eigenvalues accurate. It is given up for looser ones as the `sweeps` go on without a
// result.
template <class A> bool is_negligible(A& h, int k, int sweeps) {
    const Real below = pivot_size(h(k, k - 1)), last = pivot_size(h(k, k));
    Real beside = pivot_size(h(k - 1, k - 1)) + last;
    if (below <= (sweeps < 40 ? TINY : EPS)) return true;
    if (beside == 0 && k > 1) beside += pivot_size(h(k - 1, k - 2));
    if (last == 0 && k < N - 1) beside += pivot_size(h(k + 1, k));
    if (below > EPS * beside) return false;
    const Real apart = pivot_size(h(k - 1, k - 1) - h(k, k)), unit = unit_for(beside);
    return sweeps >= 20 || below * unit * pivot_size(h(k - 1, k)) <= EPS * last * unit * apart;
}

// One step of the iteration, by a bulge that is chased from row `low` to row `high`.
template <class A, class Z> void sweep(A& h, Z& z, int low, int high, int sweeps) {
    C shift = Block(h, high).nearer;
    if (sweeps % 10 == 9) {  // An exceptional shift breaks a cycle.
        const int k = sweeps % 20 == 9 ? high : low + 2 - IS_COMPLEX;
        const Real size = pivot_size(h(k, k - 1)) + (IS_COMPLEX ? 0 : pivot_size(h(k - 1, k - 2)));
        shift = C(h(k, k)) + C(0.75, 0.66) * size;
    }
    // The first column of H − shift, which for a real matrix is multiplied by H − conj(shift).
    T x = h(low, low) - from_parts<T>(shift.re, shift.im), y = h(low + 1, low), w = T(0);
    if constexpr (!IS_COMPLEX) {
        const Real unit = unit_for(pivot_size(x) + fabs(shift.im) + pivot_size(y));
        const T first = x;
        y = y * unit, w = y * h(low + 2, low + 1);
        x = first * unit * first + T(shift.im * unit * shift.im) + y * h(low, low + 1);
        y = y * (first + h(low + 1, low + 1) - T(shift.re));
    }
#pragma unroll 1
    for (int k = low; k < high; ++k) {
        const int count = IS_COMPLEX ? 2 : min(high - k + 1, 3);
        if (k > low) x = h(k, k - 1), y = h(k + 1, k - 1), w = count == 3 ? h(k + 2, k - 1) : T(0);
        const T beta = reflect_bulge(h, z, k, count, low, high, x, y, w);
        sync_team();
        if (k > low && member() == 0)
            h(k, k - 1) = beta, h(k + 1, k - 1) = h(k + count - 1, k - 1) = T(0);
    }
    sync_team();
}

// Finish the real 2×2 block that ends in row k. One with real eigenvalues is made triangular.
template <class A, class Z> void finish_block(A& h, Z& z, int k, Spectrum& spectrum) {
    const Block block(h, k);
    if (block.other.im == 0) {
        reflect_bulge(h, z, k - 1, 2, k - 1, k, T(block.gap.re), h(k, k - 1), T(0));
        sync_team();
        if (member() == 0)
            h(k - 1, k - 1) = block.other.re, h(k, k) = block.nearer.re, h(k, k - 1) = T(0);
    }
    if (member() == 0) spectrum.values[k - 1] = block.other, spectrum.values[k] = block.nearer;
    sync_team();
}

// It returns NOT_FINITE, or how many eigenvalues were not found. With `scaled`, h is balanced
// first.
template <class A, class Z> int schur(A& h, Z& z, Spectrum& spectrum, bool scaled) {
    constexpr int MOST_SWEEPS = 200;  // for one eigenvalue
    if (!prepare(h, spectrum.similarity, scaled)) return NOT_FINITE;
    reduce_to_hessenberg(h, z, spectrum);
#pragma unroll 1
    for (int high = N - 1, sweeps = 0; high >= 0;) {
        int low = 0;
#pragma unroll 1
        for (int k = high - member(); k > low; k -= TEAM)
            if (is_negligible(h, k, sweeps)) low = k;
        low = across_team(low, Larger());
        sync_team();
        if (low && member() == 0) h(low, low - 1) = T(0);
        if (low == high && member() == 0) spectrum.values[low] = h(low, low);
        sync_team();
        if (!IS_COMPLEX && low == high - 1) finish_block(h, z, high, spectrum);
        if (high - low < 2 - IS_COMPLEX) high = low - 1, sweeps = 0;
        else if (sweeps == MOST_SWEEPS) return high + 1;
        else sweep(h, z, low, high, sweeps++);
    }
    return 0;
}

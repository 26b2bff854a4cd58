// A = V diag(w) Vᴴ by LAPACK's heev: reduce to tridiagonal, and iterate.

#define TWO_SIDED 0
#include "sweeps.cuh"

// A stands in the last N columns. Its reflectors then lie where the first N need them to become V.
typedef Matrix<N, N + 1> Square;

// A ← Hᴴ A H at each step, as A − u qᴴ − q uᴴ. The spare column holds q.
void tridiagonalize(Square& v, Band& band) {
    const auto a = [&](int i, int j) -> T& { return v(i, j + 1); };
    const auto q = [&](int i) -> T& { return v(i, 0); };
#pragma unroll STEPS_AT_ONCE
    for (int k = 1; k < N; ++k) {
        Real beta;
        const Reflector h = reflector(a, k, N, k - 1, beta);
        const auto u = [&](int i) { return i == k ? h.head : a(i, k - 1); };
        T along = T(0);
        FOR_EACH_MEMBER(j, k, N) {
            const T dot = add_product(overlap(a, k, N, k - 1, j), conjugate(h.head), a(k, j));
            q(j) = h.gamma * conjugate(dot);  // p = gamma A u
            along = add_product(along, conjugate(u(j)), q(j));
        }
        along = across_team(along, Sum()) * Real(-0.5);
        FOR_EACH_MEMBER(j, k, N) q(j) = add_product(q(j), conjugate(h.gamma) * u(j), along);
        if (member() == 0) band.reflectors[0][k] = h, band.e(k - 1) = beta;
        sync_team();
        FOR_EACH_MEMBER(j, k, N) {
            const T minus_u = -conjugate(u(j)), minus_q = -conjugate(q(j));
            const auto updated = [&](T x, T ui, T qi) {
                return add_product(add_product(x, ui, minus_q), qi, minus_u);
            };
            const T top = updated(a(k, j), h.head, q(k));
            in_batches<BATCH, UNROLL>(
                k + 1, N, [&](int i) { return updated(a(i, j), a(i, k - 1), q(i)); },
                [&](int i, T x, int) { a(i, j) = x; });
            a(k, j) = top;
        }
        sync_team();
    }
    FOR_EACH_MEMBER(i, 0, N) band.d(i) = real_of(a(i, i));
    sync_team();
}

struct Wilkinson {
    void examine(const Chase&) {}

    void sweep(const Chase& x, Band& band) {
        const int n = x.length;
        const Real half = (x.d(n - 1) - x.d(n)) * Real(0.5), coupling = x.e(n - 1) * x.e(n - 1);
        const Real gap = half + copysign(root(half * half + coupling), half);
        const Real shift = x.d(n) - coupling * reciprocal(gap);
        Rotation by = {1, 1};
        Real here = x.d(0), next = x.d(1), link = x.e(0), g = here - shift, p = 0, length;
#pragma unroll(N > 8 ? 2 : 1)
        for (int t = 0; t < n; ++t) {
            const Real later = x.d(t + 2), later_link = x.e(t + 1), b = by.c * link;
            by = Rotation::along(g, by.s * link, length);
            if (t) x.e(t - 1) = length;
            if (VECTORS) band.rotations[0][t] = by;
            const Real top = here - p, r = fma(next - top, by.s, 2 * b * by.c);
            p = by.s * r;
            g = fma(by.c, r, -b);
            x.d(t) = top + p;
            here = next, next = later, link = later_link;
        }
        x.d(n) = here - p;
        x.e(n - 1) = g;
    }
};

// Make the matrix `a` Hermitian, from its lower triangle.
template <class A> void mirror(A& a) {
    FOR_EACH_MEMBER(j, 0, N)
        in_batches<BATCH, TEAM == 1>(
            0, j + 1, [&](int i) { return hermitian(a, i, j); },
            [&](int i, T x, int) { a(i, j) = x; });
    sync_team();
}

// Overwrite the matrix whose lower triangle is in `v` with its vectors, and sort its values.
template <class Space> void diagonalize(const Space& space, Square& v, Band& band) {
    const auto a = [&](int i, int j) -> T& { return v(i, j + 1); };
    mirror(a);
    normalize(a, a, band);
    tridiagonalize(v, band);
    if constexpr (VECTORS) accumulate<N, N, 1>(v, band.reflectors[0]);
    iterate<Wilkinson>(space, [&] {
        if constexpr (VECTORS) rotate<N>(v, band.swept, band.rotations[0]);
    });
    sort(band, [](Real x) { return x; });
}

// The j-th eigenvalue from below.
Real eigenvalue(Band& band, int j) {
    return band.code ? missing<Real>() : from_top(band.exponent)(band.d(band.order[j]));
}

template <class Space> void store_eigenvectors(const Space& space, T* vectors) {
    if constexpr (VECTORS)
        space.template each<N, N>(vectors, [&](T& entry, int of, int i, int j) {
            const Band& own = space.vectors(of);
            entry = own.code ? missing<T>() : space.matrices(of)(i, own.order[j]);
        });
}

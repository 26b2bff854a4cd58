// The adjoint of the pseudo-inverse, Q R⁻ᴴ, for M ≥ N. It is right for a matrix of full rank, and
// pinv_by_svd.cu takes those for which that is in doubt.

#include "doubt.cuh"
#include "reflectors.cuh"

static_assert(M >= N);

struct Factors : Matrix<M, N, true> {
    Matrix<N, N> r;
};
struct Steps {
    Reflector reflectors[N];
    Real diagonal[N];
    int exponent, code;
};
typedef Workspace<Factors, Steps> Space;

// Overwrite each row y of Q with the x of x Rᴴ = y, and return the sum of this member's squares.
Real substitute(Factors& a, const Steps& steps) {
    Real squares = 0;
    FOR_EACH_MEMBER(i, 0, M) {
#pragma unroll STEPS_AT_ONCE
        for (int k = N - 1; k >= 0; --k) {
            T x = a(i, k);
            in_batches<BATCH, UNROLL>(
                k + 1, N, [&](int j) { return Pair{a.r(k, j), a(i, j)}; },
                [&](int, Pair p, int) { x = add_product(x, -conjugate(p.u), p.x); });
            a(i, k) = x = x * reciprocal(steps.diagonal[k]);
            squares += squared(x);
        }
    }
    return squares;
}

KERNEL(Space)
void pinv(i64 count, char* overflow, View input, T* adjoints, int* info, Doubt* doubts,
          double cutoff) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.fetch_all(input);
        finish_copies();
        Factors& a = space.matrices();
        Steps& steps = space.vectors();
        normalize(a, [&](int i, int j) { return a(i, j); }, steps);
#pragma unroll STEPS_AT_ONCE
        for (int k = 0; k < N; ++k)
            clear_column<M, N>(a, k, k, steps.reflectors[k], steps.diagonal[k]);
        Real size = 0;
        FOR_EACH_MEMBER(j, 0, N) {
            size += steps.diagonal[j] * steps.diagonal[j];
            in_batches<BATCH, TEAM == 1>(
                0, j, [&](int i) { return a(i, j); },
                [&](int i, T x, int) { a.r(i, j) = x, size += squared(x); });
        }
        sync_team();
        accumulate<M, N, 0>(a, steps.reflectors);
        const Real inverse_size = across_team(substitute(a, steps), Sum());
        const Doubt doubt = doubt_of(across_team(size, Sum()), inverse_size, cutoff);
        space.report(doubts, steps.code ? NONE : doubt);
        space.report(info, steps.code);
        __syncthreads();
        space.each<M, N>(adjoints, [&](T& entry, int of, int i, int j) {
            const Steps& own = space.vectors(of);
            entry = own.code ? missing<T>() : to_top(own.exponent)(space.matrices(of)(i, j));
        });
    });
}

// A = Q R. With VECTORS the results are the reduced Q and R, and otherwise LAPACK's geqrf's.

#include "reflectors.cuh"

constexpr int K = smaller(M, N);

typedef Matrix<M, N, true> Rectangle;
struct Steps {
    Reflector reflectors[K];
    Real diagonal[K];
    short exponents[N];  // Scaling a column scales that column of R and nothing else.
    bool finite;
};
typedef Workspace<Rectangle, Steps> Space;

// Without VECTORS, `q` gets the factors tau, and `r` is M×N, with the reflectors below R.
// With them, `q` is null if only R is wanted.
KERNEL(Space)
void qr(i64 count, char* overflow, View input, T* q, View r, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.fetch_all(input);
        finish_copies();
        Rectangle& a = space.matrices();
        Steps& steps = space.vectors();
        int largest = 0;
        FOR_EACH_MEMBER(j, 0, N) {
            const int exponent = column_exponent([&](int i, int j) { return a(i, j); }, j);
            const Scale scale = to_top(exponent);
            in_batches<BATCH, UNROLL>(
                0, M, [&](int i) { return a(i, j); }, [&](int i, T x, int) { a(i, j) = scale(x); });
            steps.exponents[j] = exponent;
            largest = max(largest, exponent);
        }
        const bool finite = across_team(largest, Larger()) != NO_EXPONENT;
        space.report(info, finite ? 0 : NOT_FINITE);
        if (member() == 0) steps.finite = finite;
        sync_team();
#pragma unroll STEPS_AT_ONCE
        for (int k = 0; k < K; ++k)
            clear_column<M, N>(a, k, k, steps.reflectors[k], steps.diagonal[k]);
        if constexpr (!VECTORS) {
            // LAPACK's reflector is u / head. `head` becomes its reciprocal, and `gamma` tau.
            FOR_EACH_MEMBER(k, 0, K) {
                Reflector& h = steps.reflectors[k];
                const Real square = squared(h.head);
                h = {h.gamma == T(0) ? T(0) : conjugate(h.head) * reciprocal(square),
                     h.gamma * square};
            }
        }
        __syncthreads();
        space.each<VECTORS ? K : M, N>(r, [&](T& entry, int of, int i, int j) {
            const Steps& own = space.vectors(of);
            const T x = i == j ? T(own.diagonal[i]) : space.matrices(of)(i, j);
            if (!own.finite) entry = missing<T>();
            else if (i <= j) entry = from_top(own.exponents[j])(x);
            else entry = VECTORS ? T(0) : x * own.reflectors[j].head;
        });

        if (!q) return;
        if constexpr (VECTORS) {
            __syncthreads();
            accumulate<M, K, 0>(a, steps.reflectors);
            __syncthreads();
        }
        space.each<VECTORS ? M : 1, K>(q, [&](T& entry, int of, int i, int j) {
            const Steps& own = space.vectors(of);
            const T x = VECTORS ? space.matrices(of)(i, j) : own.reflectors[j].gamma;
            entry = own.finite ? x : missing<T>();
        });
    });
}

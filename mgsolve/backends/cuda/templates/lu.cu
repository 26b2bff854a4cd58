// The LU factors of square matrices. A singular one keeps them; one that is not finite gets NaN.

#include "elimination.cu"
#include "screen.cu"

typedef Workspace<Square, Pivoting> Space;

// `orders` and `norms` may be null.
KERNEL(Space)
void lu(i64 count, char* overflow, View input, T* factors, int* swaps, int* info, int* orders,
        double* norms) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.each<N, N>(input, [&](const T& entry, int of, int i, int j) {
            space.fetch(space.matrices(of)(i, j), entry);
        });
        finish_copies();
        Square& a = space.matrices();
        const auto given = [&](int i, int j) { return a(i, j); };
        const bool finite = largest_exponent(given) != NO_EXPONENT;
        if (norms) space.report(norms, one_norm(given, finite));
        const int failure = factor(a, space.vectors()), code = finite ? failure : NOT_FINITE;
        space.report(info, code);
        if (member() == 0) space.vectors().code = code;
        __syncthreads();
        space.each<N, N>(factors, [&](T& entry, int of, int i, int j) {
            entry = space.vectors(of).code < 0 ? missing<T>() : space.matrices(of)(i, j);
        });
        space.each<N, 1>(swaps, [&](int& entry, int of, int i, int) {
            entry = space.vectors(of).code < 0 ? i : space.vectors(of).swaps[i];
        });
        if (orders)
            space.each<N, 1>(orders, [&](int& entry, int of, int i, int) {
                entry = space.vectors(of).code < 0 ? i : space.vectors(of).order[i];
            });
    });
}

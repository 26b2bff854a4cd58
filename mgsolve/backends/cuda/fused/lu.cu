// The LU factors of square matrices. A singular one keeps them; one that is not finite gets NaN.

#include "elimination.cuh"

typedef Workspace<Square, Pivoting> Space;

// `orders` and `norms` may be null.
KERNEL(Space)
void lu(i64 count, char* overflow, View input, T* factors, int* swaps, int* info, int* orders,
        double* norms) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.fetch_all(input);
        finish_copies();
        const double norm =
            norms ? one_norm([&](int i, int j) { return space.matrices()(i, j); }) : 0;
        scale_if_unsafe(space.matrices(), space.vectors());
        const int code = factor(space, input), shift = space.vectors().shift;
        if (in_any_team(shift)) shift_entries(space.matrices(), -shift, 0, N);
        space.report(info, code);
        space.report(norms, code == NOT_FINITE ? missing<double>() : norm);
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

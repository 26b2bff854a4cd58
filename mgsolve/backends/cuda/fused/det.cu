// Screen and factor by LU, and keep nothing but the determinant.

#include "determinant.cuh"
#include "elimination.cuh"

typedef Workspace<Square, Pivoting> Space;

// With `logarithms`, the `values` are the signs.
KERNEL(Space)
void det(i64 count, char* overflow, View input, T* values, Real* logarithms, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.fetch_all(input);
        finish_copies();
        scale_if_unsafe(space.matrices(), space.vectors());
        space.report(info, factor<false>(space, input));
        __syncthreads();
        // The block's first threads take a matrix each, which fills their warps.
        if (const int of = threadIdx.x; of < space.present) {
            const Pivoting& its = space.vectors(of);
            Determinant product(
                N, [&](int k) { return space.matrices(of)(k, k); },
                [&](int k) { return its.swaps[k] != k; });
            product.exponent -= N * its.shift;
            product.store(values, logarithms, space.first + of, its.code != NOT_FINITE);
        }
    });
}

// The polar decomposition from the SVD: the unitary U Vᴴ, and V S Vᴴ or on the LEFT_SIDE U S Uᴴ.

#define VECTORS 1
#include "svd.cuh"

static_assert(M == N || !LEFT_SIDE);

KERNEL(Space)
void polar(i64 count, char* overflow, View input, T* unitary, T* definite, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        decompose(space, input);
        space.report(info, space.vectors().code);
        __syncthreads();
        space.each<M, N>(unitary, [&](T& entry, int of, int i, int j) {
            Bases& bases = space.matrices(of);
            Band& band = space.vectors(of);
            const T sum = over_triplets([&](int k) {
                return (band.d(k) < 0 ? -bases.u(i, k) : bases.u(i, k)) * bases.w(j, k);
            });
            entry = band.code ? missing<T>() : sum;
        });
        space.each<N, N>(definite, [&](T& entry, int of, int i, int j) {
            Bases& bases = space.matrices(of);
            Band& band = space.vectors(of);
            const auto vector = [&](int row, int k) {
                return LEFT_SIDE ? bases.u(row, k) : conjugate(bases.w(row, k));
            };
            // Both triangles come from the sums for the lower one, and so agree exactly.
            const auto lower = [&](int row, int column) {
                return over_triplets([&](int k) {
                    return vector(row, k) * fabs(band.d(k)) * conjugate(vector(column, k));
                });
            };
            entry = band.code ? missing<T>() : from_top(band.exponent)(hermitian(lower, i, j));
        });
    });
}

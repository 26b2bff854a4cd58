// The reduced singular value decomposition, or without VECTORS just the values.

#include "svd.cuh"

KERNEL(Space)
void svd(i64 count, char* overflow, View input, T* left, Real* values, T* right, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        decompose(space, input);
        space.report(info, space.vectors().code);
        __syncthreads();
        space.each<1, N>(values, [&](Real& entry, int of, int, int j) {
            Band& own = space.vectors(of);
            entry = own.code ? missing<Real>() : from_top(own.exponent)(fabs(own.d(own.order[j])));
        });
        if constexpr (VECTORS) {
            space.each<M, N>(left, [&](T& entry, int of, int i, int j) {
                const Band& own = space.vectors(of);
                entry = own.code ? missing<T>() : space.matrices(of).u(i, own.order[j]);
            });
            space.each<N, N>(right, [&](T& entry, int of, int i, int j) {
                Band& own = space.vectors(of);
                const T x = space.matrices(of).w(j, own.order[i]);
                entry = own.code ? missing<T>() : own.d(own.order[i]) < 0 ? -x : x;
            });
        }
    });
}

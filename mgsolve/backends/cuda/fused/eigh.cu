// The eigenvalues of Hermitian matrices from their lower triangles, and with VECTORS the vectors.

#include "eigh.cuh"

typedef Workspace<Square, Band> Space;

KERNEL(Space)
void eigh(i64 count, char* overflow, View input, Real* values, T* vectors, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.each<N, N>(input, [&](const T& entry, int of, int i, int j) {
            if (i >= j) space.fetch(space.matrices(of)(i, j + 1), entry);
        });
        finish_copies();
        diagonalize(space, space.matrices(), space.vectors());
        space.report(info, space.vectors().code);
        __syncthreads();
        space.each<1, N>(values, [&](Real& entry, int of, int, int j) {
            entry = eigenvalue(space.vectors(of), j);
        });
        store_eigenvectors(space, vectors);
    });
}

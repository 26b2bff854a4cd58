// LAPACK's potrf in place, for the diagonal blocks of larger matrices. Nothing is screened.

#include "cholesky.cuh"

typedef Workspace<Definite, int> Space;

// The blocks begin in row `start`. A matrix that already has a code keeps it.
KERNEL(Space)
void potrf(i64 count, char* overflow, View blocks, int* info, i64 start) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        fetch_lower(space, blocks);
        finish_copies();
        const int code = factor(space.matrices());
        if (code && member() == 0 && team() < space.present && info[space.first + team()] == 0)
            space.report(info, (int)start + code);
        __syncthreads();
        space.each<N, N>(blocks, [&](T& entry, int of, int i, int j) {
            entry = i >= j ? space.matrices(of)(i, j) : T(0);
        });
    });
}

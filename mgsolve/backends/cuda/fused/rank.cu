// How many singular values of each matrix exceed a bound.

#define VECTORS 0
#include "svd.cuh"

// The bound is `relative` to the largest value, or else absolute. A failed matrix has rank −1.
KERNEL(Space)
void rank(i64 count, char* overflow, View input, i64* ranks, int* info, double bound,
          i64 relative) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        decompose(space, input);
        sync_team();
        Band& band = space.vectors();
        int above = 0;
        FOR_EACH_MEMBER(k, 0, N) {
            const Real value = fabs(band.d(k));
            above +=
                relative ? value > negligible(band, bound) : from_top(band.exponent)(value) > bound;
        }
        above = across_team(above, Sum());
        space.report(ranks, (i64)(band.code ? -1 : above));
        space.report(info, band.code);
    });
}

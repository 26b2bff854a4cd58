// Correct the results of pinv.cu, to U S⁺ Vᴴ, for the matrices whose rank proves not to be full.
// The others keep theirs, which lose no digits to columns of very different sizes.

#define VECTORS 1
#include "doubt.cuh"
#include "svd.cuh"

KERNEL(Space)
void pinv_by_svd(i64 count, char* overflow, View input, T* adjoints, int* info, const Doubt* doubts,
                 double cutoff) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        const Doubt doubt = team() < space.present ? doubts[space.first + team()] : NONE;
        if (!__syncthreads_or(doubt)) return;
        decompose(space, input);
        sync_team();
        Band& band = space.vectors();
        const double zero = negligible(band, cutoff);
        const bool deficient = fabs(band.d(band.order[N - 1])) <= zero;
        sync_team();
        FOR_EACH_MEMBER(k, 0, N) band.d(k) = fabs(band.d(k)) > zero ? 1 / band.d(k) : 0;
        if (doubt) space.report(info, band.code);
        // The stretch is not needed again, and says whether this result is the one to keep.
        if (member() == 0) band.swept.length = doubt == USELESS || (doubt && deficient);
        __syncthreads();
        space.each<M, N>(adjoints, [&](T& entry, int of, int i, int j) {
            Bases& bases = space.matrices(of);
            Band& own = space.vectors(of);
            if (!own.swept.length) return;
            const T sum =
                over_triplets([&](int k) { return bases.u(i, k) * own.d(k) * bases.w(j, k); });
            entry = to_top(own.exponent)(sum);
        });
    });
}

// How threads agree on the pivot of LAPACK's partial pivoting.

#include "common.cuh"

// The largest size wins, and among equals the highest row. Sizes compare as their bits do.
struct Candidate {
    unsigned high, low;
    int row;

    static Candidate of(Real size, int row) {
        size = fmax(size, Real(0));
        if constexpr (IS_SINGLE) return {(unsigned)__float_as_int(size), 0, row};
        else return {(unsigned)__double2hiint(size), (unsigned)__double2loint(size), row};
    }
    static Candidate better(Candidate x, Candidate y) {
        const i64 lead = ((i64)x.high << 32 | x.low) - ((i64)y.high << 32 | y.low);
        return lead > 0 || (lead == 0 && x.row < y.row) ? x : y;
    }
};

template <int COUNT> unsigned largest_of_lanes(unsigned x) {
#if __CUDA_ARCH__ >= 800
    if constexpr (COUNT == 32) return __reduce_max_sync(WARP, x);
#endif
    return across_lanes<COUNT>(x, Larger());
}

// The best of each COUNT neighbouring lanes' candidates. No row is above `limit`.
template <int COUNT> Candidate best_of_lanes(Candidate own, int limit) {
    Candidate best;
    best.high = largest_of_lanes<COUNT>(own.high);
    best.low = IS_SINGLE ? 0 : largest_of_lanes<COUNT>(own.high == best.high ? own.low : 0);
    const bool largest = own.high == best.high && own.low == best.low;
    best.row = limit - largest_of_lanes<COUNT>(largest ? limit - own.row : 0);
    return best;
}

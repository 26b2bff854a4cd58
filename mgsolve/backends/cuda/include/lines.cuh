// Move short vectors between global memory and registers, where each lane of a warp holds one.
//
// If a vector is contiguous, its lane alone would use little of each memory transaction. So the
// lanes read runs of neighbouring entries together, and exchange them through shared memory.

#include "common.cuh"

template <class Tile, int WARPS> Tile& warps_own() {
    __shared__ __align__(16) char bytes[WARPS * sizeof(Tile)];
    return reinterpret_cast<Tile*>(bytes)[threadIdx.x / 32];
}

template <int LENGTH, int WARPS> struct Lines {
    static constexpr int RUN = smaller(64 / sizeof(T), LENGTH), AT_ONCE = 32 / RUN;
    static_assert(LENGTH % RUN == 0);
    typedef T Tile[32][RUN + 1];

    static Tile& tile() { return warps_own<Tile, WARPS>(); }
    static int lane() { return threadIdx.x % 32; }

    // In each turn a lane moves one entry of a run, in the vector of this other lane.
    static int holder(int turn) { return turn * AT_ONCE + lane() / RUN; }

    // Load `length` entries that are `stride` apart from `own`, unless it is null. The rest are 0.
    static __forceinline__ void load(T (&x)[LENGTH], const T* own, int length, int stride) {
#pragma unroll
        for (int turn = 0; turn < RUN; ++turn) {
            const T* source = (T*)from_lane((i64)own, holder(turn));
#pragma unroll
            for (int start = 0; start < LENGTH; start += RUN) {
                const int at = start + lane() % RUN;
                x[start + turn] = source && at < length ? source[at * stride] : T(0);
            }
        }
#pragma unroll
        for (int start = 0; start < LENGTH; start += RUN) {
            __syncwarp();
#pragma unroll
            for (int turn = 0; turn < RUN; ++turn)
                tile()[holder(turn)][lane() % RUN] = x[start + turn];
            __syncwarp();
#pragma unroll
            for (int c = 0; c < RUN; ++c) x[start + c] = tile()[lane()][c];
        }
    }

    // The other way. It leaves `x` in disorder.
    static __forceinline__ void store(T (&x)[LENGTH], T* own, int length, int stride) {
#pragma unroll
        for (int start = 0; start < LENGTH; start += RUN) {
            __syncwarp();
#pragma unroll
            for (int c = 0; c < RUN; ++c) tile()[lane()][c] = x[start + c];
            __syncwarp();
#pragma unroll
            for (int turn = 0; turn < RUN; ++turn)
                x[start + turn] = tile()[holder(turn)][lane() % RUN];
        }
#pragma unroll
        for (int turn = 0; turn < RUN; ++turn) {
            T* target = (T*)from_lane((i64)own, holder(turn));
#pragma unroll
            for (int start = 0; start < LENGTH; start += RUN) {
                const int at = start + lane() % RUN;
                if (target && at < length) target[at * stride] = x[start + turn];
            }
        }
    }
};

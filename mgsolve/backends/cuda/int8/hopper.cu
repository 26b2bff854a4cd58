// The int8 products of all moduli in one launch, on the tensor cores of compute capability 9.0.
//
// Unlike cuBLAS it reduces each sum by its modulus before it stores it, which leaves a quarter of
// the bytes. `tiled.cuh` has the layouts. A cluster of two blocks makes 256×256 sums of one plane.
// Each block has half of B's rows, and both share the loads of A's. One thread loads, a few stages
// ahead of the two warpgroups that multiply.

#include "tiled.cuh"

constexpr int STAGES = 4, STAGE_BYTES = 3 * TILE_BYTES, CONSUMER_WARPS = 8;
constexpr int STRIP = 8;  // The tiles of so many columns are made together, for the cache's sake.

struct Barrier {
    unsigned address;

    void start(int count) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(count));
    }
    void expect(int bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                     "r"(bytes)
                     : "memory");
    }
    void arrive_in(int block) const {
        asm volatile(
            "{ .reg .b32 other; mapa.shared::cluster.u32 other, %0, %1;"
            "  mbarrier.arrive.shared::cluster.b64 _, [other]; }" ::"r"(address),
            "r"(block)
            : "memory");
    }
    void wait(int parity) const {
        asm volatile(
            "{ .reg .pred done;\n"
            "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
            "  @!done bra again; }" ::"r"(address),
            "r"(parity)
            : "memory");
    }
};

// A stage is the block's tile of B, and then the cluster's two of A.
struct Stages {
    unsigned base;

    unsigned tiles(unsigned step) const { return base + step % STAGES * STAGE_BYTES; }
    Barrier full(unsigned step) const { return {base + STAGES * STAGE_BYTES + step % STAGES * 16}; }
    Barrier empty(unsigned step) const { return {full(step).address + 8}; }
    static int parity(unsigned step) { return step / STAGES % 2; }
};

void synchronize_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

void load(unsigned target, const char* tile, Barrier full) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1], %2, [%3];" ::"r"(target),
        "l"(tile), "r"(TILE_BYTES), "r"(full.address)
        : "memory");
}

void load_for_both(unsigned target, const char* tile, Barrier full) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(target),
        "l"(tile), "r"(TILE_BYTES), "r"(full.address), "h"((unsigned short)3)
        : "memory");
}

// Swizzled rows of 128 bytes, in groups of eight that are 1,024 bytes apart.
i64 descriptor(unsigned address) {
    return (address & 0x3ffff) >> 4 | 1 << 16 | 64ll << 32 | 1ll << 62;
}

#define FOUR(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define SIXTY_FOUR(i) SIXTEEN(i), SIXTEEN(i + 16), SIXTEEN(i + 32), SIXTEEN(i + 48)

// Start a warpgroup's product of 64 rows of B with 256 of A, over 32 columns.
__forceinline__ void start_product(int (&sums)[128], unsigned b, unsigned a, int accumulate) {
    asm volatile(
        "{ .reg .pred more; setp.ne.b32 more, %130, 0;"
        "wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, "
        "%14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, "
        "%28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, "
        "%42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "
        "%56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "
        "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, "
        "%84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, "
        "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
        "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, "
        "%126, %127"
        "}, %128, %129, more; }"
        : SIXTY_FOUR(0), SIXTY_FOUR(64)
        : "l"(descriptor(b)), "l"(descriptor(a)), "r"(accumulate));
}

// Reduce a thread's sums to residues from 0 up, and store them in their shuffled order.
__forceinline__ void store(int (&sums)[128], unsigned p, char* out, i64 lead) {
    const unsigned offset = 0x80000000u / p * p, reciprocal = 0xffffffffu / p;
#pragma unroll
    for (int piece = 0; piece < 8; ++piece) {
        unsigned words[4] = {};
#pragma unroll
        for (int s = 0; s < 16; ++s) {
            const unsigned x = sums[piece / 2 * 32 + s / 2 * 4 + piece % 2 * 2 + s % 2] + offset;
            const unsigned r = x - __umulhi(x, reciprocal) * p;
            words[s / 4] += min(r, r - p) << s % 4 * 8;
        }
        *(uint4*)(out + piece % 2 * 8 * lead + piece / 2 * 64) = {words[0], words[1], words[2],
                                                                  words[3]};
    }
}

// Residues whose planes are `plane` bytes apart. Those of a conjugate start at the `first` plane.
struct Residues {
    const char* data;
    i64 plane, first;
};

struct Moduli {
    i64 of[PLANES];
};

// Write the residues of B Aᵀ. A is m×k and B n×k, with m and n multiples of 256, and k of 128.
extern "C" __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(32 * CONSUMER_WARPS + 32, 1)
    multiply(char* out, Residues a, Residues b, i64 m, i64 n, i64 k,
             const __grid_constant__ Moduli moduli) {
    extern __shared__ char room[];
    const Stages stages = {((unsigned)__cvta_generic_to_shared(room) + 1023) & ~1023u};
    const int warp = from_lane(threadIdx.x / 32, 0), lane = threadIdx.x % 32, half = blockIdx.x % 2;
    const int down = m / 256, across = n / 256, depth = k / TILE_SIDE;
    if (threadIdx.x < STAGES) {
        stages.full(lane).start(1), stages.empty(lane).start(2 * CONSUMER_WARPS);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    synchronize_cluster();
    unsigned step = 0;
    for (int job = blockIdx.x / 2; job < PLANES * down * across; job += gridDim.x / 2) {
        const int plane = job / (down * across), place = job % (down * across);
        const int left = place / (down * STRIP) * STRIP, width = min(across - left, STRIP);
        const i64 i = (place - left * down) / width * 256;
        const i64 j = (left + (place - left * down) % width) * 256 + half * TILE_SIDE;
        if (warp == CONSUMER_WARPS) {
            const char* of_a =
                a.data + (a.first + plane) % PLANES * a.plane + (i + half * TILE_SIDE) * k;
            const char* of_b = b.data + (b.first + plane) % PLANES * b.plane + j * k;
            for (int t = 0; t < (lane ? 0 : depth); ++t, ++step) {
                stages.empty(step).wait(!stages.parity(step));
                stages.full(step).expect(STAGE_BYTES);
                load(stages.tiles(step), of_b + t * TILE_BYTES, stages.full(step));
                load_for_both(stages.tiles(step) + (1 + half) * TILE_BYTES, of_a + t * TILE_BYTES,
                              stages.full(step));
            }
            __syncwarp();
            continue;
        }
        int sums[128];
#pragma unroll 1
        for (int t = 0; t < depth; ++t, ++step) {
            const unsigned tiles = stages.tiles(step), own = tiles + warp / 4 * TILE_BYTES / 2;
            stages.full(step).wait(stages.parity(step));
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
            for (int c = 0; c < TILE_SIDE; c += 32)
                start_product(sums, own + c, tiles + TILE_BYTES + c, t || c);
            asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::
                             : "memory");
            if (t && lane < 2) stages.empty(step - 1).arrive_in(lane);
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" : SIXTY_FOUR(0), SIXTY_FOUR(64)::"memory");
        if (lane < 2) stages.empty(step - 1).arrive_in(lane);
        store(sums, moduli.of[plane],
              out + (plane * n + j + warp * 16 + lane / 4) * m + i + lane % 4 * 16, m);
    }
    synchronize_cluster();  // A block must outlast the other's signals to it.
}

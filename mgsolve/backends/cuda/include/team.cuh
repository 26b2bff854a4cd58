// How the fused kernels share out a stack of M×N matrices.
//
// A block of THREADS threads takes TEAMS matrices at a time, and a team of TEAM threads works on
// each: one thread, part of a warp, or the whole block. The block copies its matrices to a
// workspace, the teams factor them there, and the block writes the results. So each entry is read
// once and written once, by coalesced accesses, whatever the team.

#include "async_copy.cuh"

constexpr int TEAMS = THREADS / TEAM, LANES = TEAM < 32 ? TEAM : 32;
static_assert(THREADS % 32 == 0 && (TEAM > 32 ? TEAMS == 1 : 32 % TEAM == 0));

int member() { return threadIdx.x % TEAM; }
int team() { return TEAMS == 1 ? 0 : threadIdx.x / TEAM; }

#define FOR_EACH_MEMBER(i, start, stop) \
    UNROLLED_IF_ALONE for (int i = (start) + member(); i < (stop); i += TEAM)

void sync_team() {
    if constexpr (TEAM > 32) __syncthreads();
    else if constexpr (TEAM > 1) __syncwarp();
}

// Join values that are already the same within each warp.
template <class V, class Join> V across_warps(V x, Join join) {
    if constexpr (TEAM > 32) {
        __shared__ V shares[parts(TEAM, 32)];
        __syncthreads();
        if (threadIdx.x % 32 == 0) shares[threadIdx.x / 32] = x;
        __syncthreads();
        x = shares[0];
#pragma unroll
        for (int warp = 1; warp < TEAM / 32; ++warp) x = join(x, shares[warp]);
    }
    return x;
}

template <class V, class Join> V across_team(V x, Join join) {
    return across_warps(across_lanes<LANES>(x, join), join);
}

// Whether any of the teams that synchronize together holds `condition`. They must branch together.
bool in_any_team(bool condition) {
    return TEAM == 1 || TEAM > 32 ? condition : __any_sync(WARP, condition);
}

// A matrix in the workspace. With an odd stride, neither rows nor columns share memory banks.
template <int ROWS, int COLUMNS, bool ROW_MAJOR = false> struct Matrix {
    static constexpr int LENGTH = ROW_MAJOR ? COLUMNS : ROWS, LINES = ROW_MAJOR ? ROWS : COLUMNS;
    static constexpr int STRIDE = TEAM > 1 && LINES > 1 ? LENGTH | 1 : LENGTH;
    T entries[LINES * STRIDE];

    T& operator()(int i, int j) { return entries[ROW_MAJOR ? i * STRIDE + j : j * STRIDE + i]; }
};

// A block's workspace. Each team's Vectors are in shared memory. So are its Matrices if they fit in
// SHARED_BYTES, and otherwise they are in `overflow`, which mostly stays in the caches.
template <class Matrices, class Vectors> struct Workspace {
    // Neighbouring teams start an odd number of team widths apart, and so in different banks.
    static constexpr int GAP = TEAMS > 1 ? TEAM * sizeof(T) : 16;
    static constexpr int MATRIX_BYTES = (parts(sizeof(Matrices), GAP) | 1) * GAP;
    static constexpr int VECTOR_BYTES = (sizeof(Vectors) / alignof(Vectors) | 1) * alignof(Vectors);
    static constexpr bool SHARED = TEAMS * (MATRIX_BYTES + VECTOR_BYTES) <= SHARED_BYTES;
    static constexpr int INSIDE = TEAMS * (SHARED ? MATRIX_BYTES + VECTOR_BYTES : VECTOR_BYTES);
    static constexpr int OUTSIDE = SHARED ? 0 : TEAMS * MATRIX_BYTES;

    // With `overflow`, RESIDENT blocks share a multiprocessor, its registers and its cache.
    static constexpr int LEAST_BLOCKS = SHARED ? 0 : RESIDENT;

    char* overflow;
    i64 first;    // of this block's matrices in the stack
    int present;  // how many they are. A team with none of its own works on zeros.

    static char* shared() {
        extern __shared__ __align__(16) char bytes[];
        return bytes;
    }
    Matrices& matrices(int of = team()) const {
        char* start = SHARED ? shared() : overflow + (i64)blockIdx.x * OUTSIDE;
        return *reinterpret_cast<Matrices*>(start + of * MATRIX_BYTES);
    }
    Vectors& vectors(int of = team()) const {
        return *reinterpret_cast<Vectors*>(shared() + (SHARED ? TEAMS * MATRIX_BYTES : 0) +
                                           of * VECTOR_BYTES);
    }

    template <class Work> static void for_each_group(i64 count, char* overflow, Work work) {
        FOR_EACH_BLOCK(group, (count + TEAMS - 1) / TEAMS) {
            const Workspace space{overflow, group * TEAMS,
                                  (int)min(count - group * TEAMS, (i64)TEAMS)};
            if (space.present < TEAMS) {
                int* words = reinterpret_cast<int*>(&space.matrices(0));
                for (int i = threadIdx.x; i < TEAMS * MATRIX_BYTES / 4; i += THREADS) words[i] = 0;
                __syncthreads();
            }
            work(space);
            __syncthreads();
        }
    }

    // visit(entry, team, i, j) for this block's part of a C-ordered stack.
    template <int ROWS, int COLUMNS, class E, class Visit> void each(E* stack, Visit visit) const {
        constexpr unsigned SIZE = ROWS * COLUMNS;
        constexpr int UNROLL = smaller(parts(TEAMS * SIZE, THREADS), 8);
        E* entries = stack + first * SIZE;
        const unsigned total = TEAMS == 1 ? SIZE : present * SIZE;
#pragma unroll UNROLL
        for (unsigned at = threadIdx.x; at < total; at += THREADS)
            visit(entries[at], TEAMS == 1 ? 0 : at / SIZE, at / COLUMNS % ROWS, at % COLUMNS);
    }

    // The same for any strides, and for only the first `width` columns.
    template <int ROWS, int COLUMNS, class Visit>
    void each(const View& a, Visit visit, int width = COLUMNS) const {
        constexpr unsigned SIZE = ROWS * COLUMNS;
        const bool dense = (ROWS == 1 || a.down == COLUMNS) && (COLUMNS == 1 || a.across == 1);
        if (dense && a.step == SIZE && width == COLUMNS) return each<ROWS, COLUMNS>(a.data, visit);
        const bool by_columns = a.down == 1;
#pragma unroll 2
        for (unsigned at = threadIdx.x; at < present * SIZE; at += THREADS) {
            const int i = by_columns ? at % ROWS : at / COLUMNS % ROWS;
            const int j = by_columns ? at / ROWS % COLUMNS : at % COLUMNS;
            if (j < width) visit(a(first + at / SIZE, i, j), at / SIZE, i, j);
        }
    }

    static void fetch(T& to, const T& from) { start_copy<SHARED>(to, from); }

    // Start copying all of this block's matrices, where Matrices is just one of them.
    void fetch_all(const View& input) const {
        each<M, N>(input,
                   [&](const T& entry, int of, int i, int j) { fetch(matrices(of)(i, j), entry); });
    }

    // Store one value for this team's matrix, unless `values` is null.
    template <class E> void report(E* values, E value) const {
        if (values && member() == 0 && team() < present) values[first + team()] = value;
    }
};

// Declares the kernel, and tells the host how much memory each of its blocks needs.
#define KERNEL(Space)                                                    \
    extern "C" {                                                         \
    __device__ int workspace_bytes[2] = {Space::INSIDE, Space::OUTSIDE}; \
    }                                                                    \
    extern "C" __global__ __launch_bounds__(THREADS, Space::LEAST_BLOCKS)

// use(i, load(i), slot) for each i in a range, with up to BATCH loads under way at once. The
// compiler cannot do this, because it does not know that `use` leaves the later loads alone,
// unless the range is fixed and UNROLLED.
template <int BATCH, bool UNROLLED, class Load, class Use>
__forceinline__ void in_batches(int start, int stop, Load load, Use use) {
    if constexpr (UNROLLED) {
#pragma unroll
        for (int i = start; i < stop; ++i) use(i, load(i), i - start);
    } else {
        decltype(load(0)) loaded[BATCH];
        int i = start;
#pragma unroll 1
        for (; i + BATCH <= stop; i += BATCH) {
#pragma unroll
            for (int slot = 0; slot < BATCH; ++slot) loaded[slot] = load(i + slot);
#pragma unroll
            for (int slot = 0; slot < BATCH; ++slot) use(i + slot, loaded[slot], slot);
        }
#pragma unroll
        for (int slot = 0; slot < BATCH - 1; ++slot)
            if (i + slot < stop) loaded[slot] = load(i + slot);
#pragma unroll
        for (int slot = 0; slot < BATCH - 1; ++slot)
            if (i + slot < stop) use(i + slot, loaded[slot], slot);
    }
}

// Stream the rows of a warp's problems through shared memory, HEIGHT at a time.
//
// Each team of TEAM lanes has a problem of its own. The warp copies the next rows of all of them,
// by coalesced accesses, while the teams compute on the last.

#include "async_copy.cuh"

constexpr int PROBLEMS = 32 / TEAM;

// What lies side by side in an input, in the order of regression.py's _ORDERS. A SHARED input is
// the same for neighbouring problems and is row-major, and so is read from the cache instead.
enum Order { NEIGHBOURS, ROWS, COLUMNS_FIRST, SHARED, ABSENT };

// The type in which an input is stored, by its place in "fdFD".
template <int PLACE> auto stored() {
    if constexpr (PLACE == 0) return float();
    else if constexpr (PLACE == 1) return double();
    else if constexpr (PLACE == 2) return complex<float>();
    else return complex<double>();
}
template <int PLACE> using Stored = decltype(stored<PLACE>());

// With an odd stride, the problems do not share memory banks.
template <class E, int WIDTH, int ORDER> struct alignas(16) Stage {
    E entries[ORDER < SHARED ? PROBLEMS : 1][ORDER < SHARED ? HEIGHT * WIDTH | 1 : 1];
};

// A team's place in one input, which has WIDTH columns.
template <class E, int WIDTH, int ORDER> struct Rows {
    Stage<E, WIDTH, ORDER>& stage;
    const E* next;
    i64 down, across;

    Rows(Stage<E, WIDTH, ORDER>& stage, const View& x, i64 matrix, i64 i, i64 j)
        : stage(stage),
          next(reinterpret_cast<const E*>(x.data) + matrix * x.step + i * x.down + j * x.across),
          down(x.down),
          across(x.across) {}

    // Start copying the next rows. The team's own problem has `rows` left.
    void fetch(int rows) const {
        constexpr int SIZE = HEIGHT * WIDTH, LANES = ORDER == NEIGHBOURS ? TEAM : larger(TEAM, 8);
        const int lane = threadIdx.x % 32;
        if constexpr (ORDER < SHARED) {
#pragma unroll
            for (int first = 0; first < PROBLEMS; first += 32 / LANES) {
                const int problem = first + lane / LANES;
                const E* source = LANES == TEAM ? next : (E*)from_lane((i64)next, problem * TEAM);
                const int left = LANES == TEAM ? rows : from_lane(rows, problem * TEAM);
#pragma unroll
                for (int turn = 0; turn < parts(SIZE, LANES); ++turn) {
                    const int at = turn * LANES + lane % LANES;
                    const int i = ORDER == COLUMNS_FIRST ? at % HEIGHT : at / WIDTH;
                    const int j = ORDER == COLUMNS_FIRST ? at / HEIGHT : at % WIDTH;
                    if (at < SIZE && i < left)
                        start_copy<true>(stage.entries[problem][i * WIDTH + j],
                                         source[i * down + j * across]);
                }
            }
        }
    }

    T operator()(int i, int j) const {
        if constexpr (ORDER == ABSENT) return T(1);
        const E x = ORDER == SHARED ? read_only(next[i * WIDTH + j])
                                    : stage.entries[threadIdx.x % 32 / TEAM][i * WIDTH + j];
        return from_parts<T>(real_of(x), imag_of(x));
    }

    void advance() { next += HEIGHT * down; }
};

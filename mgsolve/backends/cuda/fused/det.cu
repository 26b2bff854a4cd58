// Screen and factor by LU, and keep nothing but the determinant.

#include "determinant.cuh"
#include "elimination.cuh"

typedef Workspace<Square, Pivoting> Space;

// Where part of a warp holds the whole matrix in registers, no row need ever move or be stored.
constexpr bool IN_REGISTERS = 4 <= TEAM && TEAM <= 32 && 8 <= N && N <= smaller(BLOCKING, 32);

// The matrix's own memory then passes the pivot rows around, and collects the pivots.
struct Exchange {
    struct alignas(16) Row {
        T x[N];
    } rows[2];
    T pivots[N];
};

// A number that orders candidates by their size, to all but its last five bits, and then by row.
auto pivot_key(T x, int row) {
    if constexpr (IS_SINGLE) return (__float_as_int(pivot_size(x)) + 31u | 31u) - row;
    else return (__double_as_longlong(pivot_size(x)) + 31ull | 31ull) - row;
}

// Eliminate with partial pivoting, and return the matrix's code. Each pivot is stored with the sign
// that bringing its row to the top would give.
template <class Space> int eliminate_in_registers(const Space& space, const View& input) {
    constexpr int ROWS = parts(N, TEAM);
    const auto row = [](int r) { return member() + r * TEAM; };
    T x[ROWS][N];
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
#pragma unroll
        for (int c = 0; c < N; ++c) x[r][c] = space.matrices()(min(row(r), N - 1), c);
    sync_team();
    Exchange& exchange = reinterpret_cast<Exchange&>(space.matrices());
    unsigned remaining = ~0u >> larger(32 - N, 0);  // a bit for each row that has given no pivot
    int code = 0, exponent = 0;
#pragma unroll
    for (int k = 0; k < N; ++k) {
        decltype(pivot_key(T(0), 0)) best = 0;
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
            if (remaining >> row(r) & 1) best = max(best, pivot_key(x[r][k], row(r)));
        const int chosen = ~across_lanes<LANES>(best, Larger()) & 31;
        T(&top)[N] = exchange.rows[k % 2].x;
        if (chosen % TEAM == member()) {
#pragma unroll
            for (int c = k; c < N; ++c) {
                T entry = x[0][c];
#pragma unroll
                for (int r = 1; r < ROWS; ++r)
                    if (chosen == row(r)) entry = x[r][c];
                top[c] = entry;
            }
        }
        sync_team();
        const T pivot = top[k];
        remaining ^= 1u << chosen;
        if (member() == 0)
            exchange.pivots[k] = __popc(remaining << (31 - chosen)) % 2 ? -pivot : pivot;
        if (pivot == T(0) && code == 0) code = k + 1;
        exponent = max(exponent, stored_exponent(pivot));
        const Divisor by(pivot == T(0) ? T(1) : pivot);
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const T multiplier = -by.bounded(x[r][k]);  // nonsense in a finished row, but not read
#pragma unroll
            for (int c = k + 1; c < N; ++c) x[r][c] = add_product(x[r][c], multiplier, top[c]);
        }
    }
    return settled(space, input, code, exponent);
}

// With `logarithms`, the `values` are the signs.
KERNEL(Space)
void det(i64 count, char* overflow, View input, T* values, Real* logarithms, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.fetch_all(input);
        finish_copies();
        scale_if_unsafe(space.matrices(), space.vectors());
        if constexpr (IN_REGISTERS) space.report(info, eliminate_in_registers(space, input));
        else space.report(info, factor<false>(space, input));
        __syncthreads();
        // The block's first threads take a matrix each, which fills their warps.
        if (const int of = threadIdx.x; of < space.present) {
            const Pivoting& its = space.vectors(of);
            Square& a = space.matrices(of);
            const auto pivot = [&](int k) {
                return IN_REGISTERS ? reinterpret_cast<Exchange&>(a).pivots[k] : a(k, k);
            };
            Determinant product(N, pivot,
                                [&](int k) { return !IN_REGISTERS && its.swaps[k] != k; });
            product.exponent -= N * its.shift;
            product.store(values, logarithms, space.first + of, its.code != NOT_FINITE);
        }
    });
}

// LU of square matrices of ORDER <= 32, in registers: a row for each thread of a team within a warp.
// Rows never move. A swap exchanges the positions that two threads believe their rows to have.

const int N = ORDER;
const int TEAM = N <= 1 ? 1 : N <= 2 ? 2 : N <= 4 ? 4 : N <= 8 ? 8 : N <= 16 ? 16 : 32;

// Unrolling the larger sizes, or inlining complex division, costs many seconds of compilation.
const int UNROLLED_STEPS = N <= 16 ? N : 1;

template <class R> __device__ R quotient(R x, R y) { return x / y; }
template <class R> __device__ __noinline__ complex<R> quotient(complex<R> x, complex<R> y) {
    return x / y;
}

template <class R> __device__ R from_member(R x, int member) {
    return __shfl_sync(WARP, x, member, TEAM);
}
template <class R> __device__ complex<R> from_member(complex<R> x, int member) {
    return complex<R>(from_member(x.real(), member), from_member(x.imag(), member));
}

template <class R> __device__ R team_max(R x) {
#pragma unroll
    for (int distance = TEAM / 2; distance; distance /= 2)
        x = max(x, __shfl_xor_sync(WARP, x, distance));
    return x;
}

// The members for which `vote` holds, as bits.
__device__ unsigned team_ballot(bool vote) {
    return __ballot_sync(WARP, vote) >> (threadIdx.x % 32 / TEAM * TEAM) & WARP >> (32 - TEAM);
}

// Every thread of a warp runs all of this. Those beyond the matrix or the batch hold zeros.
struct Row {
    T entry[N];
    int member, position;
    int swap;  // the pivot of step `member`
    int code;
    bool real;

    __device__ Row(const View& a, i64 matrix, i64 count)
        : member(threadIdx.x % TEAM), position(member), swap(member), code(0),
          real(member < N && matrix < count) {
#pragma unroll
        for (int j = 0; j < N; ++j) entry[j] = real ? a(matrix, member, j) : T(0);
    }

    __device__ bool matrix_is_finite() const {
        bool finite = true;
#pragma unroll
        for (int j = 0; j < N; ++j) finite &= is_finite(entry[j]);
        return !team_ballot(!finite);
    }

    __device__ int holder(int k) const { return __ffs(team_ballot(position == k)) - 1; }

    // Each step works on entry[0] and then rotates the row by one, so that the registers have fixed
    // indices even where the loop is not unrolled. After N steps they are in order again.
    __device__ void factor() {
#pragma unroll(UNROLLED_STEPS)
        for (int k = 0; k < N; ++k) {
            // The largest entry, and among equals the highest. A NaN counts as 0.
            const bool candidate = k <= position && position < N;
            const Real size = candidate ? fmax(pivot_size(entry[0]), Real(0)) : Real(-1);
            const bool largest = size == team_max(size);
            const int chosen = -team_max(largest ? -position : -N);
            if (member == k) swap = chosen;
            position = position == chosen ? k : position == k ? chosen : position;

            const int owner = holder(k);
            const T pivot = from_member(entry[0], owner);
            if (pivot == T(0) && code == 0) code = k + 1;
            const bool below = position > k && pivot != T(0);
            const T multiplier = below ? quotient(entry[0], pivot) : entry[0];
#pragma unroll
            for (int j = 1; j < N; ++j) {
                entry[j - 1] = entry[j];
                if (j >= N - k) continue;
                const T u = from_member(entry[j], owner);
                if (below) entry[j - 1] -= multiplier * u;
            }
            entry[N - 1] = multiplier;
        }
    }

    // From this thread's entry of b to entry `position` of x.
    __device__ T solve(T b) const {
#pragma unroll
        for (int k = 0; k < N - 1; ++k) {
            const T y = from_member(b, holder(k));
            if (position > k) b -= entry[k] * y;
        }
#pragma unroll
        for (int k = N - 1; k >= 0; --k) {
            if (position == k) b = quotient(b, entry[k]);
            const T x = from_member(b, holder(k));
            if (position < k) b -= entry[k] * x;
        }
        return b;
    }
};

#define FOR_EACH_TEAM(matrix, count)                                                  \
    for (i64 teams = blockDim.x / TEAM, first = blockIdx.x * teams, matrix;           \
         matrix = first + threadIdx.x / TEAM, first < (count); first += gridDim.x * teams)

// In place, with LAPACK's 1-based pivots and codes.
extern "C" __global__ void getrf(View a, int* pivots, int* codes, i64 count) {
    FOR_EACH_TEAM(matrix, count) {
        Row row(a, matrix, count);
        row.factor();
        __syncwarp();
        if (!row.real) continue;
#pragma unroll
        for (int j = 0; j < N; ++j) a(matrix, row.position, j) = row.entry[j];
        pivots[matrix * N + row.member] = row.swap + 1;
        if (row.member == 0) codes[matrix] = row.code;
    }
}

// Screen, factor and solve, reading a once and never storing its factor.
extern "C" __global__ void gesv(View x, View a, View b, int* info, i64 count, i64 sides) {
    FOR_EACH_TEAM(matrix, count) {
        Row row(a, matrix, count);
        const bool finite = row.matrix_is_finite();
        row.factor();
        if (row.real && row.member == 0) info[matrix] = finite ? row.code : NOT_FINITE;
#pragma unroll 1
        for (i64 j = 0; j < sides; ++j) {
            const T solution = row.solve(row.real ? b(matrix, row.member, j) : T(0));
            if (row.real) x(matrix, row.position, j) = solution;
        }
    }
}

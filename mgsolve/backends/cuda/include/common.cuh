// What every kernel shares. A function with no __global__ is device code.

#include "scalar.cuh"

typedef long long i64;

constexpr int NOT_FINITE = -1;
constexpr unsigned WARP = 0xffffffff;  // all of its threads

constexpr int smaller(int x, int y) { return x < y ? x : y; }
constexpr int larger(int x, int y) { return x < y ? y : x; }
constexpr int parts(int x, int size) { return (x + size - 1) / size; }

// What is read of a matrix, in the order of the back-end protocol's Part.
enum Part { FULL, LOWER, STRICT, HERMITIAN, UNIT };

// A stack of matrices with any strides, counted in elements.
struct View {
    T* data;
    i64 step, down, across;

    T& operator()(i64 matrix, i64 i, i64 j) const {
        return data[matrix * step + i * down + j * across];
    }
};

// One entry of `part`. Entries outside it are zero, and are not loaded.
T read(const View& a, int part, i64 matrix, i64 i, i64 j) {
    if (part != FULL && (i < j || (part == STRICT && i == j))) return T(0);
    if (part == UNIT && i == j) return T(1);
    T x = a(matrix, i, j);
    return part == HERMITIAN && i == j ? T(real_of(x)) : x;
}

// An entry of the Hermitian matrix whose lower triangle is in `a`.
template <class A> T hermitian(A& a, int i, int j) {
    const T x = a(max(i, j), min(i, j));
    return i == j ? T(real_of(x)) : i > j ? x : conjugate(x);
}

// The value of the thread whose lane differs from this one's by the bits of `distance`.
template <class V> V opposite(V x, int distance) { return __shfl_xor_sync(WARP, x, distance); }
template <class R> complex<R> opposite(complex<R> x, int distance) {
    return {opposite(x.re, distance), opposite(x.im, distance)};
}

// The value of one thread among each COUNT neighbouring lanes.
template <int COUNT = 32, class V> V from_lane(V x, int lane) {
    return __shfl_sync(WARP, x, lane, COUNT);
}
template <int COUNT = 32, class R> complex<R> from_lane(complex<R> x, int lane) {
    return {from_lane<COUNT>(x.re, lane), from_lane<COUNT>(x.im, lane)};
}

// Join the values of each COUNT neighbouring lanes. All of them get the same result.
template <int COUNT = 32, class V, class Join> V across_lanes(V x, Join join) {
#pragma unroll
    for (int distance = COUNT / 2; distance; distance /= 2) x = join(x, opposite(x, distance));
    return x;
}

// The same across a block of whole warps.
template <class V, class Join> V across_block(V x, Join join) {
    __shared__ V shares[32];
    x = across_lanes(x, join);
    __syncthreads();
    if (threadIdx.x % 32 == 0) shares[threadIdx.x / 32] = x;
    __syncthreads();
    x = shares[0];
    for (int warp = 1; warp < blockDim.x / 32; ++warp) x = join(x, shares[warp]);
    return x;
}

struct Sum {
    template <class V> V operator()(V x, V y) const { return x + y; }
};
struct Larger {
    template <class V> V operator()(V x, V y) const { return max(x, y); }
};

// Once unrolled, the loops of a team of one have fixed indices, and its matrix stays in registers.
#if TEAM == 1
#define UNROLLED_IF_ALONE _Pragma("unroll")
#else
#define UNROLLED_IF_ALONE _Pragma("unroll 1")
#endif

#define FOR_EACH_BLOCK(index, count) \
    for (i64 index = blockIdx.x; index < (count); index += gridDim.x)
#define FOR_EACH_THREAD(index, count)                                             \
    for (i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x; index < (count); \
         index += (i64)gridDim.x * blockDim.x)

// Shared by every kernel file, and put in front of it. SCALAR names the element type, and ORDER
// the size of matrix, where a file is compiled for one.

#include <cupy/complex.cuh>

typedef SCALAR T;
typedef long long i64;

const int NOT_FINITE = -1;
const unsigned WARP = 0xffffffff;  // all of its threads

// What is read of a matrix, in the order of the back-end protocol's Part.
enum Part { FULL, LOWER, STRICT, HERMITIAN, UNIT };

// A stack of matrices with any strides, counted in elements.
struct View {
    T* data;
    i64 step, down, across;

    __device__ T& operator()(i64 matrix, i64 i, i64 j) const {
        return data[matrix * step + i * down + j * across];
    }
};

template <class R> __device__ R real_of(R x) { return x; }
template <class R> __device__ R real_of(complex<R> x) { return x.real(); }

template <class R> __device__ bool is_finite(R x) { return isfinite(x); }
template <class R> __device__ bool is_finite(complex<R> x) {
    return isfinite(x.real()) && isfinite(x.imag());
}

template <class R> __device__ R conjugate(R x) { return x; }
template <class R> __device__ complex<R> conjugate(complex<R> x) { return conj(x); }

typedef decltype(real_of(T())) Real;

// The size by which LAPACK chooses a pivot.
template <class R> __device__ R pivot_size(R x) { return fabs(x); }
template <class R> __device__ R pivot_size(complex<R> x) { return fabs(x.real()) + fabs(x.imag()); }

// One entry of `part`. Entries outside it are zero, and are not loaded.
__device__ T read(const View& a, int part, i64 matrix, i64 i, i64 j) {
    if (part != FULL && (i < j || (part == STRICT && i == j))) return T(0);
    if (part == UNIT && i == j) return T(1);
    T x = a(matrix, i, j);
    return part == HERMITIAN && i == j ? T(real_of(x)) : x;
}

#define FOR_EACH_BLOCK(index, count) for (i64 index = blockIdx.x; index < (count); index += gridDim.x)
#define FOR_EACH_THREAD(index, count)                                      \
    for (i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x; index < (count); \
         index += (i64)gridDim.x * blockDim.x)

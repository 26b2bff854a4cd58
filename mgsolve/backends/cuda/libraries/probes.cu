// Before and after cuSOLVER's batched eigh: screen and scale its input, and probe its result.
// A block takes a matrix, and a thread a row. The probes X are PROBES fixed random columns.

#include "common.cuh"

// What is noted of each matrix beforehand.
struct Notes {
    double squares;  // of all scaled entries
    i64 exponent;    // the largest stored one
};

// Uniform, with mean 0 and variance 1.
Real noise(i64 index) {
    unsigned long long bits = (index + 1) * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ bits >> 31) * 0xD6E8FEB86659FD93ull;
    return Real((int)(bits >> 32)) * Real(1.7320508 * 0x1p-31);
}

// X, at the start of shared memory.
Real* make_probes(int n) {
    extern __shared__ __align__(16) char bytes[];
    Real* x = reinterpret_cast<Real*>(bytes);
    for (int i = threadIdx.x; i < n * PROBES; i += blockDim.x) x[i] = noise(i);
    __syncthreads();
    return x;
}

// Write the column-major lower triangles, scaled to entries near 1, and A X. A matrix that is not
// finite becomes zero. With `dither`, the entries get noise in their last bit.
extern "C" __global__ void prepare(T* __restrict__ work, T* images, Notes* notes, View input,
                                   i64 count, i64 order, i64 dither) {
    const int n = order;
    const Real* x = make_probes(n);
    FOR_EACH_BLOCK(matrix, count) {
        const auto a = [&](int i, int j) { return input(matrix, i, j); };
        int exponent = 0;
        for (int j = threadIdx.x; j < n; j += blockDim.x)
#pragma unroll 8
            for (int i = 0; i < n; ++i)
                if (i >= j) exponent = max(exponent, stored_exponent(hermitian(a, i, j)));
        exponent = across_block(exponent, Larger());
        const Scale scale(EXPONENT_BIAS - exponent);
        double squares = 0;
        for (int i = threadIdx.x; i < n; i += blockDim.x) {
            T image[PROBES] = {};
            Real own = 0;
#pragma unroll 8
            for (int j = 0; j < n; ++j) {
                T entry = exponent == NO_EXPONENT ? T(0) : scale(hermitian(a, i, j));
                for (int p = 0; p < PROBES; ++p) image[p] += entry * x[j * PROBES + p];
                own += squared(entry);
                if (dither) entry += T(noise(j * n + i) * EPS * (pivot_size(entry) + Real(1) / n));
                work[(matrix * n + j) * n + i] = i >= j ? entry : T(0);
            }
            for (int p = 0; p < PROBES; ++p) images[(matrix * n + i) * PROBES + p] = image[p];
            squares += own;
        }
        squares = across_block(squares, Sum());
        if (threadIdx.x == 0) notes[matrix] = {squares, exponent};
    }
}

// ‖A X − V diag(w) Vᴴ X‖ / size and ‖X − V Vᴴ X‖ together, for one probe on average.
double probe(const T* v, const Real* w, const T* images, const Real* x, T* y, int n, Real size) {
    for (int j = threadIdx.x / 32; j < n; j += blockDim.x / 32) {
        T sums[PROBES] = {};
#pragma unroll 4
        for (int i = threadIdx.x % 32; i < n; i += 32)
            for (int p = 0; p < PROBES; ++p) sums[p] += conjugate(v[j * n + i]) * x[i * PROBES + p];
        for (int p = 0; p < PROBES; ++p) {
            const T sum = across_lanes(sums[p], Sum());
            if (threadIdx.x % 32 == 0) y[j * PROBES + p] = sum;
        }
    }
    __syncthreads();
    double residual = 0, skew = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        T image[PROBES] = {}, back[PROBES] = {};
#pragma unroll 8
        for (int j = 0; j < n; ++j)
            for (int p = 0; p < PROBES; ++p) {
                const T term = v[j * n + i] * y[j * PROBES + p];
                back[p] += term, image[p] += term * w[j];
            }
        for (int p = 0; p < PROBES; ++p) {
            residual += squared((image[p] - images[i * PROBES + p]) / size);
            skew += squared(back[p] - T(x[i * PROBES + p]));
        }
    }
    return sqrt(across_block(residual + skew, Sum()) / PROBES);
}

// Scale the eigenvalues back, and give code n to a result whose error exceeds `limit` n eps. Failed
// results become NaN. `found` gets a flag for any positive code, and one for values out of order.
extern "C" __global__ void judge(T* vectors, Real* values, int* info, int* found, const T* images,
                                 const Notes* notes, i64 count, i64 order, i64 limit) {
    const int n = order;
    Real* x = make_probes(n);
    T* y = reinterpret_cast<T*>(x + (n + n % 2) * PROBES);
    FOR_EACH_BLOCK(matrix, count) {
        T* v = vectors ? vectors + matrix * n * n : nullptr;
        Real* w = values + matrix * n;
        const Notes noted = notes[matrix];
        int code = info[matrix];
        double squares = 0;
        for (int j = threadIdx.x; j < n; j += blockDim.x) {
            squares += (double)w[j] * w[j];
            if (j && w[j] < w[j - 1]) found[1] = 1;
        }
        const Real ends = fmax(fabs(w[0]), fabs(w[n - 1])), size = ends ? ends : 1;
        squares = across_block(squares, Sum());
        // Without vectors all there is to go by is that they keep the Frobenius norm.
        const double error = v ? probe(v, w, images + matrix * n * PROBES, x, y, n, size)
                               : fabs(sqrt(squares) - sqrt(noted.squares)) / size;
        if (code == 0 && !(error <= limit * n * EPS)) code = n;
        if (noted.exponent == NO_EXPONENT) code = NOT_FINITE;
        const Scale back(noted.exponent - EXPONENT_BIAS);
        for (int j = threadIdx.x; j < n; j += blockDim.x)
            w[j] = code ? missing<Real>() : back(w[j]);
        if (code && v)
            for (int at = threadIdx.x; at < n * n; at += blockDim.x) v[at] = missing<T>();
        if (threadIdx.x == 0) info[matrix] = code;
        if (threadIdx.x == 0 && code > 0) found[0] = 1;
    }
}

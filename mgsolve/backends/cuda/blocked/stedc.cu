// The eigenvectors of real tridiagonal matrices by Cuppen's divide and conquer, as LAPACK's stedc.
//
// A matrix is padded to an order of leaf · 2^levels, and torn into leaves by terms of rank one.
// Each merge of two halves then diagonalizes D + ρ z zᵀ, and a batched product applies the result.

#include "secular.cuh"

// The entry that couples rows i − 1 and i of a band of order n. The padding is coupled to nothing.
Real coupling(const Real* band, int n, int i) { return 0 < i && i < n ? band[n + i - 1] : 0; }

// Write the leaves as dense matrices. The padding's eigenvalues are above all the others.
extern "C" __global__ void tear(Real* leaves, const Real* bands, i64 count, i64 n, i64 padded,
                                i64 size) {
    const int leaf = size;
    FOR_EACH_BLOCK(matrix, count) {
        const Real* band = bands + 2 * matrix * n;
        Real bound = 0x1p-60;
        for (int i = threadIdx.x; i < n; i += blockDim.x) {
            const Real beside = fabs(coupling(band, n, i)) + fabs(coupling(band, n, i + 1));
            bound = fmax(bound, fabs(band[i]) + beside);
        }
        bound = across_block(bound, Larger());
        for (int at = threadIdx.x; at < padded * leaf; at += blockDim.x) {
            const int row = at / leaf, i = row % leaf, j = at % leaf;
            Real x = i == j + 1 ? coupling(band, n, row) : 0;
            if (i == j) x = row < n ? band[row] : Real(1.125) * bound;
            if (i == j && i == 0) x -= fabs(coupling(band, n, row));
            if (i == j && i == leaf - 1) x -= fabs(coupling(band, n, row + 1));
            leaves[matrix * padded * leaf + at] = x;
        }
    }
}

// A merge's arrays in shared memory. stedc.py counts their bytes.
struct Merge {
    int size;
    double *d, *z;            // by row, as given. Later d has the new eigenvalues, by row too.
    double *poles, *weights;  // of the rows that are kept. Later the weights are Löwner's z.
    double *offsets, *cosines, *sines;
    short *sorted, *kept, *slots, *near, *firsts, *seconds;

    Merge(int size) : size(size) {
        extern __shared__ double numbers[];
        d = numbers, z = d + size, poles = z + size, weights = poles + size;
        offsets = weights + size, cosines = offsets + size, sines = cosines + size;
        sorted = reinterpret_cast<short*>(sines + size), kept = sorted + size, slots = kept + size;
        near = slots + size, firsts = near + size, seconds = firsts + size;
    }

    // List the rows by ascending d. Equal ones keep their order.
    void sort() {
        __syncthreads();
        for (int j = threadIdx.x; j < size; j += blockDim.x) {
            const double own = d[j];
            int rank = 0;
#pragma unroll 4
            for (int i = 0; i < size; ++i) rank += i < j ? d[i] <= own : d[i] < own;
            sorted[rank] = j;
        }
        __syncthreads();
    }

    // As LAPACK's laed2: drop each row whose z is negligible, or becomes zero by a rotation with a
    // neighbour of nearly the same d. One thread does this. `counts` gets how many rows are kept,
    // and how many rotations there are. A row's slot is its place among those kept, or −1.
    void deflate(double rho, int* counts) {
        constexpr double TOLERANCE = 4 * EPS;
        int count = 0, rotations = 0, last = -1;
        double last_d, last_z;
        const auto keep = [&] {
            slots[last] = count, kept[count] = last, z[last] = last_z;
            poles[count] = last_d, weights[count++] = rho * last_z * last_z;
        };
        for (int at = 0; at < size; ++at) {
            const int j = sorted[at];
            double own_d = d[j], own_z = z[j];
            slots[j] = -1;
            if (rho * fabs(own_z) <= TOLERANCE) continue;
            if (last >= 0) {
                const double gap = own_d - last_d, square = fma(last_z, last_z, own_z * own_z);
                if (fabs(gap * last_z * own_z) > TOLERANCE * square) keep();
                else {
                    const double length = sqrt(square), c = own_z / length, s = -last_z / length;
                    cosines[rotations] = c, sines[rotations] = s;
                    firsts[rotations] = last, seconds[rotations++] = j;
                    d[last] = last_d + gap * s * s, own_d -= gap * s * s, own_z = length;
                }
            }
            last = j, last_d = own_d, last_z = own_z;
        }
        if (last >= 0) keep();
        counts[0] = count, counts[1] = rotations;
    }

    // Root j less pole i.
    double distance(int j, int i) const { return poles[near[j]] - poles[i] + offsets[j]; }

    // The z for which the computed roots are exact. With it the vectors are orthogonal.
    void restore_z(int count) {
        for (int i = threadIdx.x; i < count; i += blockDim.x) {
            double product = 1;
#pragma unroll 4
            for (int j = 0; j < count; ++j)
                product *= distance(j, i) * reciprocal(j == i ? 1 : poles[j] - poles[i]);
            weights[i] = copysign(sqrt(fabs(product)), z[kept[i]]);
        }
    }

    // Write to `column`, whose entries are `size` apart, the vector that belongs to this row's d.
    void write_vector(Real* column, int row, int count, int rotations) const {
        const int j = slots[row];
        const double origin = j < 0 ? 0 : poles[near[j]], offset = j < 0 ? 0 : offsets[j];
        const auto entry = [&](int i) {
            return weights[i] * reciprocal(poles[i] - origin - offset);
        };
        double squares = j < 0;
#pragma unroll 4
        for (int i = 0; i < (j < 0 ? 0 : count); ++i) squares = fma(entry(i), entry(i), squares);
        const double shrink = 1 / sqrt(squares);
#pragma unroll 4
        for (int i = 0; i < size; ++i)
            column[i * size] = j < 0 ? i == row : slots[i] < 0 ? 0 : entry(slots[i]) * shrink;
        for (int t = rotations - 1; t >= 0; --t) {
            Real &first = column[firsts[t] * size], &second = column[seconds[t] * size];
            const double x = first, y = second;
            first = cosines[t] * x - sines[t] * y, second = sines[t] * x + cosines[t] * y;
        }
    }
};

// Merge each two halves of order size / 2, whose `vectors` are row-major and follow one another.
// `values` is updated in place, and ascends. The merged vectors are those of the halves times
// `factors`, which may be null. A matrix whose iteration fails gets a 1 in `info`.
extern "C" __global__ void __launch_bounds__(512)
    merge(Real* values, Real* factors, int* info, const Real* vectors, const Real* bands, i64 count,
          i64 n, i64 padded, i64 order) {
    __shared__ int counts[2];
    const int size = order, half = size / 2, each = padded / size;
    Merge merge(size);
    FOR_EACH_BLOCK(index, count * each) {
        const i64 matrix = index / each;
        const Real link = coupling(bands + 2 * matrix * n, n, index % each * size + half);
        Real* w = values + index * size;
        // The last row of the first half is followed by the first row of the second.
        const Real* ends = vectors + index * size * half + (half - 1) * half;
        double largest = 2 * fabs(link);
        for (int i = threadIdx.x; i < size; i += blockDim.x)
            if (isfinite(w[i])) largest = fmax(largest, (double)fabs(w[i]));
        largest = across_block(largest, Larger());
        const double unit = ldexp(1.0, ilogb(fmax(largest, 0x1p-900))), shrink = 1 / unit;
        for (int i = threadIdx.x; i < size; i += blockDim.x) {
            const bool sound = isfinite(w[i]) && isfinite(ends[i]);
            if (!sound) info[matrix] = 1;
            merge.d[i] = sound ? w[i] * shrink : 0;
            merge.z[i] = sound ? ends[i] * (i >= half && link < 0 ? -sqrt(0.5) : sqrt(0.5)) : 0;
        }
        merge.sort();
        if (threadIdx.x == 0) merge.deflate(2 * fabs(link) * shrink, counts);
        __syncthreads();
        const Secular equation{merge.poles, merge.weights, counts[0]};
        for (int j = threadIdx.x; j < equation.count; j += blockDim.x) {
            int near;
            double offset;
            if (!equation.solve(j, near, offset)) info[matrix] = 1;
            merge.near[j] = near, merge.offsets[j] = offset;
            merge.d[merge.kept[j]] = merge.poles[near] + offset;
        }
        merge.sort();
        if (factors) merge.restore_z(equation.count);
        __syncthreads();
        for (int j = threadIdx.x; j < size; j += blockDim.x) {
            const int row = merge.sorted[j];
            w[j] = merge.d[row] * unit;
            if (factors)
                merge.write_vector(factors + index * size * size + j, row, counts[0], counts[1]);
        }
    }
}

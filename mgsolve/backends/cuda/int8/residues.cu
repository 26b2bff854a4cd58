// Split floating-point matrices into residues, and put their products together again.
//
// `emulation/moduli.py` explains the constants. Integers are held in doubles, where all of this
// arithmetic is exact. An operand is m×k, and `weights` for its columns may be null.

#include "common.cuh"

constexpr int SIGNS = IS_COMPLEX ? 2 : 1;
constexpr double LIMB = 0x1p37;
constexpr double SHIFT = 0x1.8p52;  // A sum with this is an integer, which its low word holds.

struct System {
    double moduli[MODULI], reciprocals[MODULI], roots[MODULI];
    double product[3], reciprocal_of_product, weights[SIGNS][MODULI][3];

    // The residue of least magnitude. For an x above 2⁴⁰ it may exceed half the modulus by 4%.
    double reduce(double x, int i) const {
        return fma(SHIFT - fma(x, reciprocals[i], SHIFT), moduli[i], x);
    }
};

// The sums of each row's magnitudes, and after them all those of their squares. The order of a sum
// does not depend on the layout.
extern "C" __global__ void __launch_bounds__(512)
    row_sums(double* sums, View a, const double* weights, i64 m, i64 k) {
    constexpr int ROWS = 16, LANES = 32, AT_ONCE = 8;
    __shared__ double shares[2][ROWS][LANES + 1];
    const bool by_rows = abs(a.across) <= abs(a.down);
    const int row = by_rows ? threadIdx.x / LANES : threadIdx.x % ROWS;
    const int lane = by_rows ? threadIdx.x % LANES : threadIdx.x / ROWS;
    FOR_EACH_BLOCK(piece, (m + ROWS - 1) / ROWS) {
        const i64 i = min(piece * ROWS + row, m - 1);
        double sum = 0, squares = 0;
        for (i64 first = lane; first < k; first += AT_ONCE * LANES) {
            T x[AT_ONCE];
#pragma unroll
            for (int s = 0; s < AT_ONCE; ++s)
                x[s] = first + s * LANES < k ? a(0, i, first + s * LANES) : T(0);
#pragma unroll
            for (int s = 0; s < AT_ONCE; ++s) {
                const double weight = weights ? weights[min(first + s * LANES, k - 1)] : 1;
                const double size = magnitude(x[s]) * weight;
                sum += size, squares = fma(size, size, squares);
            }
        }
        __syncthreads();
        shares[0][row][lane] = sum, shares[1][row][lane] = squares;
        __syncthreads();
        const int kind = threadIdx.x / ROWS, own = threadIdx.x % ROWS;
        if (kind < 2 && piece * ROWS + own < m) {
            double total = 0;
            for (int s = 0; s < LANES; ++s) total += shares[kind][own][s];
            sums[kind * m + piece * ROWS + own] += total;
        }
    }
}

constexpr int RUN = 8;  // entries of a row, which a thread turns into one word of int8

// An operand with its `scales` for the rows, and where its int8 go. Rows of `out` are `lead` bytes
// apart, and have zeros from column k up to column `padded`.
struct Operand {
    char* out;
    i64 lead;
    View a;
    i64 m, k, padded;
    const double *weights, *scales;

    // Call `use` with the place in `out` of each of this thread's runs, and its scaled entries.
    template <class Use> __forceinline__ void for_each_run(Use use) const {
        constexpr int ROWS = 16, RUNS = 16;
        // A warp reads and writes whole sectors in either layout.
        const bool by_rows = abs(a.across) <= abs(a.down);
        const int row = by_rows ? threadIdx.x / RUNS : threadIdx.x % 8 + threadIdx.x / 128 * 8;
        const int run = by_rows ? threadIdx.x % RUNS : threadIdx.x / 8 % RUNS;
        const unsigned across = (padded + RUN * RUNS - 1) / (RUN * RUNS);
        FOR_EACH_BLOCK(piece, (m + ROWS - 1) / ROWS * across) {
            const i64 i = (unsigned)piece / across * ROWS + row;
            const i64 first = ((unsigned)piece % across * RUNS + run) * RUN;
            if (i >= m || first >= padded) continue;
            const double scale = scales[i];
            double re[RUN], im[RUN];
#pragma unroll
            for (int s = 0; s < RUN; ++s) {
                const T x = first + s < k ? a(0, i, first + s) : T(0);
                const double weight = weights ? weights[min(first + s, k - 1)] : 1;
                re[s] = real_of(x) * weight * scale, im[s] = imag_of(x) * weight * scale;
            }
            use(out + i * lead + first, re, im);
        }
    }
};

// The low bytes of integers, gathered in a word.
struct Bytes {
    unsigned halves[2] = {};

    void set(int s, double x) { halves[s / 4] |= (__double2loint(x + SHIFT) & 255u) << s % 4 * 8; }
    void store(char* place) const { *(i64*)place = (i64)halves[1] << 32 | halves[0]; }
};

// The residues of the entries, once they are rounded to integers. Planes are `plane` bytes apart.
extern "C" __global__ void __launch_bounds__(256)
    split(const Operand x, i64 plane, const System system) {
    x.for_each_run([&](char* out, double (&re)[RUN], double (&im)[RUN]) {
#pragma unroll
        for (int s = 0; s < RUN; ++s) re[s] = rint(re[s]), im[s] = rint(im[s]);
#pragma unroll
        for (int p = 0; p < MODULI; ++p) {
            Bytes bytes[SIGNS];
#pragma unroll
            for (int s = 0; s < RUN; ++s) {
                const double x = system.reduce(re[s], p), y = system.reduce(im[s], p);
#pragma unroll
                for (int sign = 0; sign < SIGNS; ++sign) {
                    const double r = IS_COMPLEX ? fma(sign ? -y : y, system.roots[p], x) : x;
                    // Only the first few real moduli leave no room in int8 for those 4%.
                    const bool again = IS_COMPLEX || (!IS_SINGLE && p < 7);
                    bytes[sign].set(s, again ? system.reduce(r, p) : r);
                }
            }
#pragma unroll
            for (int sign = 0; sign < SIGNS; ++sign)
                bytes[sign].store(out + (sign * MODULI + p) * plane);
        }
    });
}

// Their magnitudes, rounded down and cut off at 127.
extern "C" __global__ void __launch_bounds__(256) magnitudes(const Operand x) {
    x.for_each_run([](char* out, double (&re)[RUN], double (&im)[RUN]) {
        Bytes bytes;
#pragma unroll
        for (int s = 0; s < RUN; ++s)
            bytes.set(s, floor(fmin(IS_COMPLEX ? hypot(re[s], im[s]) : fabs(re[s]), 127.0)));
        bytes.store(out);
    });
}

double as_double(int x) { return __hiloint2double(0x43380000, x ^ 1 << 31) - (SHIFT + 0x1p31); }

// Write c − a bᵀ to the m×n `out`, or the product if c is null. The int32 `products` have columns
// that are `lead` apart and planes that are `plane` apart.
extern "C" __global__ void __launch_bounds__(256)
    reconstruct(View out, View c, const int* products, i64 lead, i64 plane, const double* row_units,
                const double* column_units, i64 m, i64 n, const System system) {
    constexpr int ROWS = IS_COMPLEX ? 1 : 2;
    struct alignas(4 * ROWS) Rows {
        int at[ROWS];
    };
    const unsigned runs = (m + ROWS - 1) / ROWS;
    FOR_EACH_THREAD(index, runs * n) {
        const i64 top = (unsigned)index % runs * ROWS, j = (unsigned)index / runs;
        Rows given[SIGNS][MODULI];
#pragma unroll
        for (int p = 0; p < SIGNS * MODULI; ++p)
            given[p / MODULI][p % MODULI] = *(const Rows*)(products + p * plane + j * lead + top);
        T base[ROWS];
#pragma unroll
        for (int s = 0; s < ROWS; ++s) base[s] = c.data ? c(0, min(top + s, m - 1), j) : T(0);
#pragma unroll
        for (int s = 0; s < ROWS; ++s) {
            if (top + s >= m) break;
            double parts[2] = {};
#pragma unroll
            for (int part = 0; part < SIGNS; ++part) {
                double limbs[3] = {};
#pragma unroll
                for (int p = 0; p < MODULI; ++p) {
                    double r = as_double(given[0][p].at[s]);
                    if (IS_COMPLEX) r += (part ? -1 : 1) * as_double(given[SIGNS - 1][p].at[s]);
                    r = system.reduce(r, p);
#pragma unroll
                    for (int l = 0; l < 3; ++l)
                        limbs[l] = fma(r, system.weights[part][p][l], limbs[l]);
                }
                const double sum = fma(fma(limbs[0], LIMB, limbs[1]), LIMB, limbs[2]);
                const double turns = rint(sum * system.reciprocal_of_product);
#pragma unroll
                for (int l = 0; l < 3; ++l) limbs[l] = fma(-turns, system.product[l], limbs[l]);
                const double x = fma(limbs[0], LIMB * LIMB, fma(limbs[1], LIMB, limbs[2]));
                parts[part] = x * row_units[top + s] * column_units[j];
            }
            if (c.data) parts[0] = real_of(base[s]) - parts[0];
            if (c.data) parts[1] = imag_of(base[s]) - parts[1];
            out(0, top + s, j) = from_parts<T>(parts[0], parts[1]);
        }
    }
}

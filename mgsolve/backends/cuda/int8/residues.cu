// Split floating-point matrices into residues, and put their products together again.
//
// `emulation/moduli.py` explains the constants. Integers are held in doubles, where all of this
// arithmetic is exact. An operand is m×k, and `weights` for its columns may be null.
// With TILED the products are those of `hopper.cu`, and otherwise cuBLAS's.

#include "tiled.cuh"

constexpr int SIGNS = IS_COMPLEX ? 2 : 1;
constexpr double LIMB = 0x1p40;
constexpr double SHIFT = 0x1.8p52;  // A sum with this is an integer, which its low word holds.

struct System {
    double moduli[MODULI], reciprocals[MODULI], roots[MODULI];
    double product[3], reciprocal_of_product, weights[SIGNS][MODULI][3];

    // The residue of least magnitude. For an x above 2⁴⁰ it may be a larger one, and for an x above
    // 2⁵¹ moduli it is wrong.
    double reduce(double x, int i) const {
        return fma(SHIFT - fma(x, reciprocals[i], SHIFT), moduli[i], x);
    }

    // A small residue of any integer that an operand may hold.
    double shorten(double x, int i) const {
        const bool safe = !IS_COMPLEX || IS_SINGLE || i < 5;
        return safe ? reduce(x, i) : fma(-rint(x * reciprocals[i]), moduli[i], x);
    }

    // The number within ±P/2 that differs from the one with these limbs by a multiple of P.
    double nearest(const double (&limbs)[3]) const {
        const double sum = fma(fma(limbs[0], LIMB, limbs[1]), LIMB, limbs[2]);
        const double turns = SHIFT - fma(sum, reciprocal_of_product, SHIFT);
        const auto left = [&](int l) { return fma(turns, product[l], limbs[l]); };
        return fma(left(0), LIMB * LIMB, fma(left(1), LIMB, left(2)));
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
// apart. From column `left` on they get its k entries, and then zeros up to `padded` in all.
struct Operand {
    char* out;
    i64 lead, left;
    View a;
    i64 m, k, padded;
    const double *weights, *scales;

    // Call `use` with the place in `out` of each of this thread's runs, and its scaled entries.
    template <bool IN_TILES, class Use> __forceinline__ void for_each_run(Use use) const {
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
            const i64 j = left + first;
            use(out + (IN_TILES ? tiled_place(i, j, lead) : i * lead + j), re, im);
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
    x.for_each_run<TILED>([&](char* out, double (&re)[RUN], double (&im)[RUN]) {
#pragma unroll
        for (int s = 0; s < RUN; ++s) re[s] = rint(re[s]), im[s] = rint(im[s]);
#pragma unroll
        for (int p = 0; p < MODULI; ++p) {
            Bytes bytes[SIGNS];
#pragma unroll
            for (int s = 0; s < RUN; ++s) {
                const double x = system.shorten(re[s], p), y = system.shorten(im[s], p);
#pragma unroll
                for (int sign = 0; sign < SIGNS; ++sign) {
                    const double r = IS_COMPLEX ? fma(sign ? -y : y, system.roots[p], x) : x;
                    bytes[sign].set(s, IS_SINGLE && !IS_COMPLEX ? r : system.reduce(r, p));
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
    x.for_each_run<false>([](char* out, double (&re)[RUN], double (&im)[RUN]) {
        Bytes bytes;
#pragma unroll
        for (int s = 0; s < RUN; ++s)
            bytes.set(s, floor(fmin(IS_COMPLEX ? hypot(re[s], im[s]) : fabs(re[s]), 127.0)));
        bytes.store(out);
    });
}

double as_double(unsigned x) { return __hiloint2double(0x43380000, x) - SHIFT; }

// Four neighbouring products of one plane, and how to get small residues from them.
#if TILED
struct Products {
    unsigned bytes;

    static unsigned row(unsigned place) { return shuffled_row(place); }
    double operator[](int s) const { return as_double(bytes >> 8 * s & 255); }
};
#else
struct alignas(16) Products {
    int sums[4];

    static unsigned row(unsigned place) { return place; }
    double operator[](int s) const { return as_double(sums[s] ^ 1 << 31) - 0x1p31; }
};
#endif

// Write c − a bᵀ to the m×n `out`, or the product if c is null. Each plane of the `products` has
// `columns` columns of `lead` entries.
extern "C" __global__ void __launch_bounds__(128, IS_COMPLEX ? 2 : 5)
    reconstruct(View out, View c, const Products* products, i64 lead, i64 columns,
                const double* row_units, const double* column_units, i64 m, i64 n,
                const System system) {
    const unsigned runs = lead / 4;
    FOR_EACH_THREAD(index, runs * n) {
        const i64 first = (unsigned)index % runs * 4, j = (unsigned)index / runs;
        Products given[SIGNS][MODULI];
#pragma unroll
        for (int p = 0; p < SIGNS * MODULI; ++p)
            given[p / MODULI][p % MODULI] = products[p * columns * runs + index];
        T base[4];
        double units[4];
#pragma unroll
        for (int s = 0; s < 4; ++s) {
            const i64 i = min((i64)Products::row(first + s), m - 1);
            base[s] = c.data ? c(0, i, j) : T(0), units[s] = row_units[i];
        }
        double limbs[4][SIGNS][3] = {};
#pragma unroll
        for (int p = 0; p < MODULI; ++p)
#pragma unroll
            for (int part = 0; part < SIGNS; ++part)
#pragma unroll
                for (int s = 0; s < 4; ++s) {
                    double r = given[0][p][s];
                    if (IS_COMPLEX) r += part ? -given[SIGNS - 1][p][s] : given[SIGNS - 1][p][s];
                    if (!TILED) r = system.reduce(r, p);
#pragma unroll
                    for (int l = IS_SINGLE; l < 3; ++l)
                        limbs[s][part][l] = fma(r, system.weights[part][p][l], limbs[s][part][l]);
                }
        const double unit = c.data ? -column_units[j] : column_units[j];
#pragma unroll
        for (int s = 0; s < 4; ++s) {
            const auto entry = [&](int part, double base) {
                return fma(system.nearest(limbs[s][part]) * units[s], unit, base);
            };
            const T x =
                from_parts<T>(entry(0, real_of(base[s])), entry(SIGNS - 1, imag_of(base[s])));
            if (Products::row(first + s) < m) out(0, Products::row(first + s), j) = x;
        }
    }
}

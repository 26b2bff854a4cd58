// The exponential by a Taylor polynomial, with scaling and squaring.
//
// `algorithms/functions/exponential.py` explains the method. A team is a square of BLOCKING²
// threads. Each holds a tile of every matrix in its registers, and products go through shared
// memory.

#include "team.cuh"

constexpr int SIDE = BLOCKING, TILE = parts(N, SIDE), PADDED = SIDE * TILE;
static_assert(TEAM == SIDE * SIDE);

constexpr int BLOCKS = IS_SINGLE ? 3 : 5;  // of four terms each
constexpr float LOG2_THETA = 0.51;
constexpr int LARGEST_EXPONENT = IS_SINGLE ? 24 : 100;  // at which a fourth power is safe

typedef Matrix<PADDED, PADDED> Square;

struct Matrices {
    Square left, right;
};

struct Diagonal {
    bool ones[PADDED];  // The matrix is the stored one plus these.
    int code;
};

typedef Workspace<Matrices, Diagonal> Space;

// Every other bit of a number. Neighbouring threads so share a row or a column, and hence loads.
int even_bits(int x) { return (x & 1) | (x >> 1 & 2) | (x >> 2 & 4) | (x >> 3 & 8); }

struct Tile {
    T x[TILE][TILE];

    template <class Visit> static __forceinline__ void each(Visit visit) {
        const int top = even_bits(member() >> 1), left = even_bits(member());
#pragma unroll
        for (int r = 0; r < TILE; ++r)
#pragma unroll
            for (int c = 0; c < TILE; ++c) visit(r, c, top + r * SIDE, left + c * SIDE);
    }

    __forceinline__ void store(Square& to) const {
        sync_team();
        each([&](int r, int c, int i, int j) { to(i, j) = x[r][c]; });
        sync_team();
    }

    __forceinline__ void add_product_of(Square& a, Square& b) {
        constexpr int AT_ONCE = N <= 8 ? N : 4;
#pragma unroll AT_ONCE
        for (int k = 0; k < N; ++k)
            each([&](int r, int c, int i, int j) {
                x[r][c] = add_product(x[r][c], a(i, k), b(k, j));
            });
    }

    __forceinline__ void scale(Real factor) {
        each([&](int r, int c, int, int) { x[r][c] = x[r][c] * factor; });
    }

    // A little over log₂ of the whole matrix's Frobenius norm.
    __forceinline__ float log_norm() const {
        double sum = 0;
        each([&](int r, int c, int, int) {
            const double re = real_of(x[r][c]), im = imag_of(x[r][c]);
            sum = IS_COMPLEX ? fma(im, im, fma(re, re, sum)) : fma(re, re, sum);
        });
        return (stored_exponent(across_team(sum, Sum())) - 1022) / 2.0f;
    }

    __forceinline__ int largest_exponent() const {
        int largest = 0;
        each([&](int r, int c, int, int) { largest = max(largest, stored_exponent(x[r][c])); });
        return across_team(largest, Larger());
    }
};

// Set e to the polynomial of the scaled a, less I, and return how often it must be squared.
__forceinline__ int taylor(Matrices& room, Tile& a, Tile& e) {
    Tile a2 = {}, a3 = {};
    a.store(room.left);
    a2.add_product_of(room.left, room.left), a2.store(room.right);
    a3.add_product_of(room.left, room.right);
    e = {}, e.add_product_of(room.right, room.right);
    const float first = a.log_norm() - 0.5f, root = e.log_norm() / 4;
    const float excess = max((a2.log_norm() - first - root) / (4 * BLOCKS + 1),
                             (a3.log_norm() - first - 2 * root) / (4 * BLOCKS + 2));
    const int squarings = max((int)ceilf(root + max(excess, 0.0f) - LOG2_THETA), 0);
    const Real f = power_of_two(-squarings);
    a.scale(f), a2.scale(f * f), a3.scale(f * f * f), e.scale(f * f), e.scale(f * f);
    e.store(room.left);
    double coefficient = 1;
#pragma unroll
    for (int k = 2; k <= 4 * BLOCKS; ++k) coefficient /= k;
    e.scale(coefficient);
#pragma unroll 1
    for (int k = 4 * BLOCKS - 4; k >= 0; k -= 4) {  // Horner's rule in the fourth power
        const bool innermost = k == 4 * BLOCKS - 4;
        if (!innermost) e.store(room.right), e = {};
        const Real c3 = coefficient *= k + 4, c2 = coefficient *= k + 3;
        const Real c1 = k ? coefficient *= k + 2 : 1, c0 = k ? coefficient *= k + 1 : 0;
        Tile::each([&](int r, int c, int i, int j) {
            T& x = e.x[r][c];
            x = x + a3.x[r][c] * c3 + a2.x[r][c] * c2 + a.x[r][c] * c1;
            if (r == c && i == j && i < N) x += T(c0);
        });
        if (!innermost) e.add_product_of(room.left, room.right);
    }
    return squarings;
}

// Square I + e so many times. A diagonal entry gives up its 1 once the sum is less than a half.
__forceinline__ void square(Square& room, Diagonal& diagonal, Tile& e, int squarings) {
    Tile::each([&](int r, int c, int i, int j) {
        if (r == c && i == j) diagonal.ones[i] = true;
    });
#pragma unroll 1
    for (int step = 0; in_any_team(step < squarings); ++step) {
        sync_team();
        Tile::each([&](int r, int c, int i, int j) {
            if (r == c && i == j && diagonal.ones[i] && pivot_size(e.x[r][c] + T(1)) < Real(0.5))
                e.x[r][c] += T(1), diagonal.ones[i] = false;
        });
        e.store(room);
        if (step >= squarings) continue;
        Tile::each([&](int r, int c, int i, int j) {
            e.x[r][c] = e.x[r][c] * Real(diagonal.ones[i] + diagonal.ones[j]);
        });
        e.add_product_of(room, room);
    }
    Tile::each([&](int r, int c, int i, int j) {
        if (r == c && i == j && diagonal.ones[i]) e.x[r][c] += T(1);
    });
}

KERNEL(Space)
void expm(i64 count, char* overflow, View input, T* results, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.each<N, N>(input, [&](const T& entry, int of, int i, int j) {
            space.fetch(space.matrices(of).left(i, j), entry);
        });
        finish_copies();
        Matrices& room = space.matrices();
        Tile a, e;
        Tile::each([&](int r, int c, int i, int j) {
            a.x[r][c] = i < N && j < N ? room.left(i, j) : T(0);
        });
        const int largest = a.largest_exponent();
        const bool finite = largest != NO_EXPONENT;
        const int early = finite ? max(largest - EXPONENT_BIAS - LARGEST_EXPONENT, 0) : 0;
        if (!finite) a = {};
        if (early) a.scale(power_of_two(-early));
        const int squarings = early + taylor(room, a, e);
        square(room.left, space.vectors(), e, squarings);
        const int overflowed = e.largest_exponent() == NO_EXPONENT,
                  code = finite ? overflowed : NOT_FINITE;
        e.store(room.left);
        if (member() == 0) space.vectors().code = code;
        space.report(info, code);
        __syncthreads();
        space.each<N, N>(results, [&](T& entry, int of, int i, int j) {
            entry = space.vectors(of).code ? missing<T>() : space.matrices(of).left(i, j);
        });
    });
}

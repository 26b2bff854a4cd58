// The implicit QR iteration on a real tridiagonal or bidiagonal matrix, for eigh and the SVD.
//
// A sweep is one long chain of dependent operations, so one thread makes it, and notes down its
// rotations. The block's first threads do that for all its matrices at once, which fills a warp.
// Then each team applies the rotations to its vectors.

#include "reflectors.cuh"

constexpr int SIDES = TWO_SIDED + 1;

struct alignas(2 * sizeof(Real)) Rotation {
    Real c, s;

    // The one that takes (x, y) to (length, 0). If both are negligible, y is just dropped.
    static Rotation along(Real x, Real y, Real& length) {
        const Real square = fma(x, x, y * y), inverse = inverse_root(square);
        const bool needless = square < NEGLIGIBLE;
        length = needless ? x : square * inverse;
        return {needless ? 1 : x * inverse, needless ? 0 : y * inverse};
    }
};

// √x for a normal x.
Real root(Real x) { return root(x, inverse_root(x)); }

// A part of the band, from the end at which sweeps start to the one at which values converge.
struct Stretch {
    int first, length, step;  // `length` counts off-diagonal entries, and `step` is 1 or -1.
};

struct Band {
    union {
        Reflector reflectors[SIDES][N];
        Rotation rotations[SIDES][VECTORS ? N : 1];  // of the last sweep
        short order[N];                              // of the values, once they are sorted
    };
    Real storage[2 * N + 2];  // with a spare entry around each vector, for loads that run ahead
    Stretch swept;
    int exponent, code;

    Real& d(int i) { return storage[1 + i]; }
    Real& e(int i) { return storage[1 + N + i]; }  // couples i and i + 1
};

// The band as seen from the start of a stretch.
struct Chase {
    Real *diagonal, *off_diagonal;
    int length, step;

    Chase(Band& band, Stretch s)
        : diagonal(&band.d(s.first)),
          off_diagonal(&band.e(s.first - (s.step < 0))),
          length(s.length),
          step(s.step) {}
    Real& d(int t) const { return diagonal[t * step]; }
    Real& e(int t) const { return off_diagonal[t * step]; }

    // As in LAPACK the test is relative to the neighbours, so that small values keep their digits.
    bool splits(int t) const {
        constexpr Real TOLERANCE = TWO_SIDED ? 4 * EPS : EPS,
                       FLOOR = IS_SINGLE ? 0x1p-60 : 0x1p-600;
        return e(t) * e(t) <= fma(TOLERANCE * TOLERANCE, fabs(d(t) * d(t + 1)), FLOOR);
    }
};

// One matrix's iteration. Method has examine(chase), for a new stretch, and sweep(chase, band).
template <class Method> struct Iteration {
    static constexpr int MOST_SWEEPS = 30 * N, PATIENCE = 4;
    Method method;
    Stretch stretch = {0, 0, 1};
    int sweeps = 0, idle = 0;

    // Find the first stretch that does not split, and head for its smaller end.
    void search(Band& band) {
        const Chase all(band, {0, N - 1, 1});
        int low = 0;
        for (; low < N - 1 && all.splits(low); ++low) all.e(low) = 0;
        int high = min(low + 1, N - 1);
        while (high < N - 1 && !all.splits(high)) ++high;
        if (high < N - 1) all.e(high) = 0;
        const bool same =
            high - low == stretch.length && stretch.first == (stretch.step > 0 ? low : high);
        const bool down = same ? stretch.step > 0 : fabs(band.d(low)) >= fabs(band.d(high));
        stretch = {down ? low : high, high - low, down ? 1 : -1};
        method.examine(Chase(band, stretch));
        idle = 0;
    }

    // Make a sweep, unless the matrix is done. A split within the stretch does no harm, but it
    // keeps the shift from the end, so it is enough to look for one when the end stalls.
    bool advance(Band& band) {
        if (sweeps >= 0) {
            const Chase old(band, stretch);
            for (; stretch.length && old.splits(stretch.length - 1); idle = 0)
                old.e(--stretch.length) = 0;
            if (stretch.length == 0 || idle >= PATIENCE) search(band);
            if (stretch.length && sweeps == MOST_SWEEPS) {
                for (int i = 0; i < N - 1; ++i) band.code += band.e(i) != 0;
                stretch.length = 0;
            }
            if (stretch.length) method.sweep(Chase(band, stretch), band);
            sweeps = stretch.length ? sweeps + 1 : -1;
            ++idle;
            band.swept = stretch;
        }
        return sweeps >= 0;
    }
};

// Apply a sweep's rotations to the columns of `z`. A member takes every TEAM-th of its ROWS rows.
template <int ROWS, class Z> void rotate(Z& z, Stretch s, const Rotation* rotations) {
    constexpr int GROUP = smaller(parts(ROWS, TEAM), 4);
    struct Step {
        Rotation by;
        T next[GROUP];
    };
#pragma unroll 1
    for (int i = member(); i < (s.length ? ROWS : 0); i += GROUP * TEAM) {
        const auto each_row = [&](auto work) {
#pragma unroll
            for (int r = 0; r < GROUP; ++r)
                if (r == 0 || ROWS % (GROUP * TEAM) == 0 || i + r * TEAM < ROWS)
                    work(r, i + r * TEAM);
        };
        T carried[GROUP];
        each_row([&](int r, int row) { carried[r] = z(row, s.first); });
        const auto load = [&](int t) {
            Step step;
            step.by = rotations[t];
            each_row([&](int r, int row) { step.next[r] = z(row, s.first + (t + 1) * s.step); });
            return step;
        };
        in_batches<larger(BATCH / GROUP, 1), false>(0, s.length, load, [&](int t, Step step, int) {
            each_row([&](int r, int row) {
                z(row, s.first + t * s.step) = carried[r] * step.by.c + step.next[r] * step.by.s;
                carried[r] = step.next[r] * step.by.c - carried[r] * step.by.s;
            });
        });
        each_row([&](int r, int row) { z(row, s.first + s.length * s.step) = carried[r]; });
    }
}

// Diagonalize the block's bands, calling follow() after each sweep.
template <class Method, class Space, class Follow> void iterate(const Space& space, Follow follow) {
    Iteration<Method> iteration;
    if constexpr (TEAM == 1) {
        while (iteration.advance(space.vectors())) follow();
    } else {
        __syncthreads();
        const auto advance = [&] {
            return threadIdx.x < TEAMS && iteration.advance(space.vectors(threadIdx.x));
        };
        if constexpr (!VECTORS) {  // CUDA 12's compiler needs these braces.
            while (advance()) {}
        }
        while (__syncthreads_or(advance())) {
            follow();
            __syncthreads();
        }
    }
}

// Fill `order` so that key(d) ascends. Equal keys keep their order.
template <class Key> void sort(Band& band, Key key) {
#pragma unroll 1
    for (int j = member(); j < N; j += TEAM) {
        const Real own = key(band.d(j));
        int rank = 0;
#pragma unroll 4
        for (int i = 0; i < N; ++i)
            rank += key(band.d(i)) < own || (key(band.d(i)) == own && i < j);
        band.order[rank] = j;
    }
}

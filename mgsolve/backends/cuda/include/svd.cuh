// A = U diag(S) Vᴴ for M ≥ N, by LAPACK's gesvd: reduce to bidiagonal, and iterate. U and V are
// products of reflections and rotations, so they are orthonormal whatever the rank.

#define TWO_SIDED 1
#include "sweeps.cuh"

static_assert(M >= N);

struct Bases {
    Matrix<M, N> u;                              // A at first
    Matrix<VECTORS ? N : 1, VECTORS ? N : 1> w;  // the conjugate of V
};
typedef Workspace<Bases, Band> Space;

enum { LEFT, RIGHT };

void bidiagonalize(Bases& bases, Band& band) {
    const auto transposed = [&](int i, int j) -> T& { return bases.u(j, i); };
#pragma unroll STEPS_AT_ONCE
    for (int k = 0; k < N; ++k) {
        clear_column<M, N>(bases.u, k, k, band.reflectors[LEFT][k], band.d(k));
        if (k + 1 < N)
            clear_column<N, M>(transposed, k + 1, k, band.reflectors[RIGHT][k + 1], band.e(k));
    }
    if constexpr (VECTORS) {
        FOR_EACH_MEMBER(j, 1, N)
            in_batches<BATCH, TEAM == 1>(
                j + 1, N, [&](int i) { return transposed(i, j - 1); },
                [&](int i, T x, int) { bases.w(i, j) = x; });
        sync_team();
        accumulate<M, N, 0>(bases.u, band.reflectors[LEFT]);
        accumulate<N, N, 1>(bases.w, band.reflectors[RIGHT]);
    }
}

// A sweep upwards is one downwards on the transpose, so the two sides change places.
struct GolubKahan {
    bool graded;

    // A shift would cost the small values their digits, and cannot pass a zero on the diagonal.
    void examine(const Chase& x) {
        Real least = fabs(x.d(0)), most = least;
        for (int t = 1; t <= x.length; ++t) {
            least = fmin(least, fabs(x.d(t)));
            most = fmax(most, fmax(fabs(x.d(t)), fabs(x.e(t - 1))));
        }
        graded = least <= most * Real(0x1p-13);
    }

    void sweep(const Chase& x, Band& band) {
        Rotation* first = band.rotations[x.step > 0 ? RIGHT : LEFT];
        Rotation* second = band.rotations[x.step > 0 ? LEFT : RIGHT];
        const auto note = [&](int t, Rotation one, Rotation two) {
            if (VECTORS) first[t] = one, second[t] = two;
        };
        // The smaller singular value of the last 2×2 block.
        const Real f = fabs(x.d(x.length - 1)), g = x.e(x.length - 1), h = fabs(x.d(x.length));
        const Real both = root((f + h) * (f + h) + g * g) + root((f - h) * (f - h) + g * g);
        const Real shift = 2 * f * h * reciprocal(both);
        if (graded || shift * shift <= EPS * x.d(0) * x.d(0)) unshifted(x, note);
        else shifted(x, shift, note);
    }

    template <class Note> static void shifted(const Chase& x, Real shift, Note note) {
        Real d = x.d(0), e = x.e(0), next = x.d(1), link = x.e(1), length;
        const Real unit = reciprocal(fmax(fabs(d), shift));
        Real f = (fabs(d) - shift) * ((fabs(d) + shift) * unit), g = e * (d * unit);
#pragma unroll 1
        for (int t = 0; t < x.length; ++t) {
            const Real later = x.d(t + 2), later_link = x.e(min(t + 2, x.length));
            const Rotation one = Rotation::along(f, g, length);
            if (t) x.e(t - 1) = length;
            const Real above = one.c * e - one.s * d, below = one.c * next;
            const Rotation two = Rotation::along(one.c * d + one.s * e, one.s * next, x.d(t));
            f = two.c * above + two.s * below;
            d = two.c * below - two.s * above;
            g = two.s * link;
            e = two.c * link;
            note(t, one, two);
            next = later, link = later_link;
        }
        x.d(x.length) = d;
        x.e(x.length - 1) = f;
    }

    // Demmel and Kahan's, which subtracts nothing.
    template <class Note> static void unshifted(const Chase& x, Note note) {
        Rotation one = {1, 0}, two = {1, 0};
#pragma unroll 1
        for (int t = 0; t < x.length; ++t) {
            Real length;
            one = Rotation::along(x.d(t) * one.c, x.e(t), length);
            if (t) x.e(t - 1) = two.s * length;
            two = Rotation::along(two.c * length, x.d(t + 1) * one.s, x.d(t));
            note(t, one, two);
        }
        const Real last = x.d(x.length) * one.c;
        x.d(x.length) = last * two.c;
        x.e(x.length - 1) = last * two.s;
    }
};

// Decompose the block's matrices. Each is then the sum over k of u(·, k) d(k) w(·, k)ᵀ, scaled as
// `to_top` does. A d may be negative, and `order` sorts them by descending magnitude.
void decompose(const Space& space, const View& input) {
    space.each<M, N>(input, [&](const T& entry, int of, int i, int j) {
        space.fetch(space.matrices(of).u(i, j), entry);
    });
    finish_copies();
    Bases& bases = space.matrices();
    Band& band = space.vectors();
    normalize(bases.u, [&](int i, int j) { return bases.u(i, j); }, band);
    bidiagonalize(bases, band);
    iterate<GolubKahan>(space, [&] {
        if constexpr (VECTORS) {
            rotate<M>(bases.u, band.swept, band.rotations[LEFT]);
            rotate<N>(bases.w, band.swept, band.rotations[RIGHT]);
        }
    });
    sort(band, [](Real x) { return -fabs(x); });
}

// The magnitude up to which a d counts as zero, for a cutoff relative to the largest.
double negligible(Band& band, double cutoff) { return cutoff * fabs(band.d(band.order[0])); }

// The sum of term(k) over the singular triplets.
template <class Term> T over_triplets(Term term) {
    T sum = T(0);
#pragma unroll UNROLL_LINE
    for (int k = 0; k < N; ++k) sum += term(k);
    return sum;
}

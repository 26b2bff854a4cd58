// The principal square root, or with LOGARITHM the principal logarithm, from the Schur form.
//
// The root of the triangle is by Björck and Hammarling's recurrence. The logarithm takes roots
// until the triangle is near I, and then a Padé approximant. `host/principal.py` has the same
// rules.

#define VECTORS 1

#include "schur.cuh"

// In the order of the causes in `methods.py`.
enum Failure { NONE, NOT_CONVERGED, SINGULAR, NEGATIVE };

// A complex matrix. For a real T its two parts lie apart, and the first takes the real iteration.
struct ComplexMatrix {
    Matrix<N, N> parts[2 - IS_COMPLEX];

    C operator()(int i, int j) {
        return IS_COMPLEX ? C(parts[0](i, j))
                          : C(real_of(parts[0](i, j)), real_of(imaginary(i, j)));
    }
    void set(int i, int j, C x) {
        parts[0](i, j) = from_parts<T>(x.re, x.im);
        if (!IS_COMPLEX) imaginary(i, j) = x.im;
    }
    T& imaginary(int i, int j) { return parts[1 - IS_COMPLEX](i, j); }
};

struct Matrices {
    ComplexMatrix t, z, f;
};

typedef Workspace<Matrices, Spectrum> Space;

// Make a real Schur form triangular, by a rotation for each pair.
void split_pairs(Matrices& own, Spectrum& spectrum) {
    ComplexMatrix& t = own.t;
    FOR_OWN(at, 0, N * N) t.imaginary(at % N, at / N) = own.z.imaginary(at % N, at / N) = T(0);
    sync_team();
#pragma unroll 1
    for (int k = 0; k < N - 1; ++k) {
        if (!spectrum.starts_pair(k)) continue;
        C c((t(k, k) - t(k + 1, k + 1)).re / 2, spectrum.values[k].im);
        Real s = t(k + 1, k).re;
        const Real length = hypot(hypot(c.re, c.im), s);
        c = c / length, s /= length;
        sync_team();
        FOR_OWN(j, k, N) {
            const C x = t(k, j), y = t(k + 1, j);
            t.set(k, j, conjugate(c) * x + y * s), t.set(k + 1, j, c * y - x * s);
        }
        sync_team();
        const auto rotate = [&](ComplexMatrix& a, int i) {
            const C x = a(i, k), y = a(i, k + 1);
            a.set(i, k, c * x + y * s), a.set(i, k + 1, conjugate(c) * y - x * s);
        };
        FOR_OWN(i, 0, k + 2) rotate(t, i);
        FOR_OWN(i, 0, N) rotate(own.z, i);
        sync_team();
    }
}

// Settle the eigenvalues that rounding has left near the negative real axis, and look for failures.
int settle(ComplexMatrix& t, Spectrum& spectrum, Real noise) {
    int code = NONE;
    FOR_OWN(k, 0, N) {
        C x = spectrum.values[k];
        const bool on_axis = x.re < 0 && fabs(x.im) <= (IS_COMPLEX ? min(noise, -x.re) : 0);
        if (on_axis) x = C(!LOGARITHM && -x.re <= noise ? 0 : x.re);
        if (LOGARITHM && x == C(0)) code = max(code, (int)SINGULAR);
        if (!IS_COMPLEX && on_axis && x.re < 0)
            code = max(code, (int)(-x.re <= noise ? SINGULAR : NEGATIVE));
        t.set(k, k, spectrum.values[k] = x);
    }
    sync_team();
    return across_team(code, Larger());
}

// Overwrite the triangle with its root. Between two eigenvalues of 0 there may only be noise.
void take_root(ComplexMatrix& t, Real noise) {
    FOR_OWN(k, 0, N) t.set(k, k, square_root(t(k, k)));
#pragma unroll 1
    for (int distance = 1; distance < N; ++distance) {
        sync_team();
#pragma unroll 1
        for (int i = member(), j = i + distance; j < N; i += TEAM, j += TEAM) {
            C x = t(i, j);
#pragma unroll 2
            for (int k = i + 1; k < j; ++k) x = add_product(x, -t(i, k), t(k, j));
            const C sum = t(i, i) + t(j, j);
            t.set(i, j, sum == C(0) && size_of(x) <= noise ? C(0) : x / sum);
        }
    }
    sync_team();
}

// The 1-norm of the triangle minus `shift` times I.
Real norm(ComplexMatrix& t, Real shift) {
    Real largest = 0;
    FOR_OWN(j, 0, N) {
        Real sum = size_of(t(j, j) - C(shift));
        for (int i = 0; i < j; ++i) sum += size_of(t(i, j));
        largest = max(largest, sum);
    }
    return across_team(largest, Larger());
}

// Overwrite the triangle with its logarithm, as a sum over the nodes of Gauss and Legendre.
void take_logarithm(ComplexMatrix& t, ComplexMatrix& f, const Spectrum& spectrum) {
    static constexpr double NODES[] = {
        0.0254460438286207, 0.12923440720030277, 0.2970774243113014, 0.5,
        0.7029225756886985, 0.8707655927996972,  0.9745539561713793};
    static constexpr double WEIGHTS[] = {
        0.06474248308443487, 0.13985269574463843, 0.19091502525255935, 0.20897959183673465,
        0.19091502525255935, 0.13985269574463843, 0.06474248308443487};
    constexpr Real NEAR = 0.26;  // Within this distance of I, their error is below the rounding.
    int roots = 0;
    for (; norm(t, 1) > NEAR && roots < 2 * EXPONENT_BIAS - 2; ++roots) {
        sync_team();
        take_root(t, 0);
    }
    sync_team();
    FOR_OWN(k, 0, N) t.set(k, k, t(k, k) - C(1));
    sync_team();
    // A member solves (I + node R) x = R for a column, and keeps x in that row below the diagonal.
#pragma unroll 1
    for (int j = member(); j < N; j += TEAM)
#pragma unroll 1
        for (int term = 0; term < 7; ++term) {
            const Real node = NODES[term], weight = WEIGHTS[term];
            const auto over_pivot = [&](C x, int i) {
                const C pivot = t(i, i) * node + C(1);
                return x * conjugate(pivot) * reciprocal(square_of(pivot));
            };
            const C last = over_pivot(t(j, j), j);
#pragma unroll 1
            for (int i = j - 1; i >= 0; --i) {
                C sum = t(i, j) * last;
#pragma unroll 2
                for (int k = i + 1; k < j; ++k) sum = add_product(sum, t(i, k), t(j, k));
                t.set(j, i, sum = over_pivot(t(i, j) - sum * node, i));
                f.set(i, j, (term ? f(i, j) : C(0)) + sum * weight);
            }
        }
    sync_team();
    const int shift = spectrum.similarity.shift, left = abs(shift) > 40 ? shift : 0;
    FOR_OWN(j, 0, N) {
        for (int i = 0; i < j; ++i) t.set(i, j, Scale(roots)(f(i, j)));
        const C x = Scale(left - shift)(spectrum.values[j]);
        t.set(j, j, C(log(hypot(x.re, x.im)) - left * 0.6931471805599453, atan2(x.im, x.re)));
    }
    sync_team();
}

// Leave the function of the matrix in the first part of t, and return its code.
int evaluate(Matrices& own, Spectrum& spectrum) {
    if (const int code = schur(own.t.parts[0], own.z.parts[0], spectrum, false))
        return min(code, (int)NOT_CONVERGED);
    if (!IS_COMPLEX) split_pairs(own, spectrum);
    const Real noise = N * EPS * norm(own.t, 0);
    sync_team();
    if (const int code = settle(own.t, spectrum, noise)) return code;
    if (LOGARITHM) take_logarithm(own.t, own.f, spectrum);
    else take_root(own.t, noise);
#pragma unroll 1
    for (int at = member(); at < N * N; at += TEAM) {  // Z T
        C sum(0);
#pragma unroll 2
        for (int k = 0; k <= at / N; ++k)
            sum = add_product(sum, own.z(at % N, k), own.t(k, at / N));
        own.f.set(at % N, at / N, sum);
    }
    sync_team();
    const short* order = spectrum.similarity.order;
    const Scale scale = LOGARITHM ? 0 : -spectrum.similarity.shift / 2;
    int code = NONE;
#pragma unroll 1
    for (int at = member(); at < N * N; at += TEAM) {  // Z T Zᴴ
        C sum(0);
#pragma unroll 2
        for (int k = 0; k < N; ++k)
            sum = add_product(sum, own.f(at % N, k), conjugate(own.z(at / N, k)));
        const T x = own.t.parts[0](order[at % N], order[at / N]) =
            scale(from_parts<T>(sum.re, sum.im));
        if (!is_finite(x)) code = SINGULAR;
    }
    return across_team(code, Larger());
}

KERNEL(Space)
void principal(i64 count, char* overflow, View input, T* results, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.each<N, N>(input, [&](const T& entry, int of, int i, int j) {
            space.fetch(space.matrices(of).t.parts[0](i, j), entry);
        });
        finish_copies();
        const int code = evaluate(space.matrices(), space.vectors());
        if (member() == 0) space.vectors().code = code;
        space.report(info, code);
        __syncthreads();
        space.each<N, N>(results, [&](T& entry, int of, int i, int j) {
            entry = space.vectors(of).code ? missing<T>() : space.matrices(of).t.parts[0](i, j);
        });
    });
}

// The eigenvalues of general matrices, and with VECTORS their right eigenvectors, as LAPACK's geev.

#include "schur.cuh"

struct Matrices {
    Matrix<N, N> h;
    Matrix<VECTORS ? N : 1, VECTORS ? N : 1> z;
};

typedef Workspace<Matrices, Spectrum> Space;

// No pivot is below SMALLEST, and a vector is scaled down once an entry exceeds LARGEST. So one
// step of the substitution cannot overflow.
constexpr Real SMALLEST = IS_SINGLE ? 0x1p-48 : 0x1p-480, LARGEST = 0x1p10;

C quotient(C x, C y) { return x * (conjugate(y) * reciprocal(square_of(y))); }

// An eigenvector of the Schur form, which ends in row k, or for a pair in row k + 1. Its entries
// above row k lie in row k below the diagonal, and a pair's imaginary parts in the next row.
struct Eigenvector {
    Matrix<N, N>& h;
    Spectrum& spectrum;
    int k;
    bool pair;

    C operator[](int j) const {
        if (j >= k) return spectrum.spare[j];
        return pair ? C(real_of(h(k, j)), real_of(h(k + 1, j))) : C(h(k, j));
    }
    void set(int j, C x) const {
        if (j >= k) spectrum.spare[j] = x;
        else h(k, j) = from_parts<T>(x.re, x.im);
        if (j < k && pair) h(k + 1, j) = x.im;
    }
    // The product with row i of `a`, from column `first` on.
    template <class A> C times(A& a, int i, int first) const {
        C sum(0);
#pragma unroll 2
        for (int j = first; j < k; ++j) sum += (*this)[j] * a(i, j);
        for (int j = k; j <= k + pair; ++j) sum += spectrum.spare[j] * a(i, j);
        return sum;
    }

    void substitute() const {
        const C value = spectrum.values[k];
        const Real least = max(EPS * size_of(value), SMALLEST);
        const auto pivot = [&](C x) { return size_of(x) < least ? C(least) : x; };
        const C head = pair ? C(real_of(h(k, k) - h(k + 1, k + 1)) / 2, value.im) : C(1);
        const Real unit = pair ? unit_for(size_of(head) + pivot_size(h(k + 1, k))) : 1;
        set(k, head * unit);
        if (pair) set(k + 1, C(h(k + 1, k) * unit));
#pragma unroll 1
        for (int i = k - 1; i >= 0; --i) {
            C x = -times(h, i, i + 1), y(0), d = C(h(i, i)) - value;
            if (spectrum.ends_pair(i)) {  // [a b; c d] [y; x], by complete pivoting
                C a = C(h(i - 1, i - 1)) - value, b = h(i - 1, i), c = h(i, i - 1);
                y = -times(h, i - 1, i + 1);
                if (max(size_of(c), size_of(d)) > max(size_of(a), size_of(b)))
                    exchange(a, c), exchange(b, d), exchange(x, y);
                const bool turned = size_of(b) > size_of(a);
                if (turned) exchange(a, b), exchange(c, d);
                const C multiplier = quotient(c, a = pivot(a));
                x = quotient(x - multiplier * y, pivot(d - multiplier * b));
                y = quotient(y - b * x, a);
                if (turned) exchange(x, y);
                set(i, x), set(--i, y);
            } else set(i, x = quotient(x, pivot(d)));
            const Real size = max(size_of(x), size_of(y));
#pragma unroll 1
            for (int j = i; j <= (size > LARGEST ? k + pair : -1); ++j)
                set(j, (*this)[j] * unit_for(size));
        }
    }
};

// Undo the balancing of column k of z, and give it length 1 and a largest entry that is real.
template <class Z> void normalize(Z& z, const Spectrum& spectrum, int k) {
    const bool pair = spectrum.starts_pair(k);
    const auto entry = [&](int i) {
        const C x = pair ? C(real_of(z(i, k)), real_of(z(i, k + 1))) : C(z(i, k));
        return x * power_of_two(spectrum.similarity.exponents[i]);
    };
    Real size = 0, squares = 0, most = 0;
    int largest = 0;
#pragma unroll 2
    for (int i = 0; i < N; ++i) size = max(size, size_of(entry(i)));
    const Real unit = unit_for(size);
#pragma unroll 2
    for (int i = 0; i < N; ++i) {
        const Real square = square_of(entry(i) * unit);
        if (square > most) most = square, largest = i;
        squares += square;
    }
    const C factor = conjugate(entry(largest) * unit) * inverse_root(squares * most);
#pragma unroll 2
    for (int i = 0; i < N; ++i) {
        const C x = entry(i) * unit * factor;
        z(i, k) = from_parts<T>(x.re, i == largest ? 0 : x.im);
        if (pair) z(i, k + 1) = i == largest ? 0 : x.im;
    }
}

// Turn the Schur vectors into eigenvectors. A pair's two columns hold its first vector's two parts.
void find_vectors(Matrices& own, Spectrum& spectrum) {
    const auto vector = [&](int k) {
        return Eigenvector{own.h, spectrum, k, spectrum.starts_pair(k)};
    };
#pragma unroll 1
    for (int k = member(); k < N; k += TEAM)
        if (!spectrum.ends_pair(k)) vector(k).substitute();
    sync_team();
#pragma unroll 1
    for (int i = member(); i < N; i += TEAM)
#pragma unroll 1
        for (int k = N - 1; k >= 0; --k) {
            if (spectrum.ends_pair(k)) continue;
            const C x = vector(k).times(own.z, i, 0);
            own.z(i, k) = from_parts<T>(x.re, x.im);
            if (spectrum.starts_pair(k)) own.z(i, k + 1) = x.im;
        }
    sync_team();
#pragma unroll 1
    for (int k = member(); k < N; k += TEAM)
        if (!spectrum.ends_pair(k)) normalize(own.z, spectrum, k);
    sync_team();
    // The exponents are not needed again, and make room for where each original row is now.
    FOR_OWN(i, 0, N) spectrum.similarity.exponents[spectrum.similarity.order[i]] = i;
}

KERNEL(Space)
void eig(i64 count, char* overflow, View input, C* values, C* vectors, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.each<N, N>(input, [&](const T& entry, int of, int i, int j) {
            space.fetch(space.matrices(of).h(i, j), entry);
        });
        finish_copies();
        Matrices& own = space.matrices();
        const int code = schur(own.h, own.z, space.vectors(), true);
        if (VECTORS && code == 0) find_vectors(own, space.vectors());
        if (member() == 0) space.vectors().code = code;
        space.report(info, code);
        __syncthreads();
        space.each<1, N>(values, [&](C& entry, int of, int, int k) {
            const Spectrum& its = space.vectors(of);
            entry = its.code ? missing<C>() : Scale(-its.similarity.shift)(its.values[k]);
        });
        if constexpr (VECTORS) {
            space.each<N, N>(vectors, [&](C& entry, int of, int row, int k) {
                const Spectrum& its = space.vectors(of);
                const auto z = [&](int j) {
                    return space.matrices(of).z(its.similarity.exponents[row], j);
                };
                if (its.code) entry = missing<C>();
                else if (its.starts_pair(k)) entry = C(real_of(z(k)), real_of(z(k + 1)));
                else entry = its.ends_pair(k) ? C(real_of(z(k - 1)), -real_of(z(k))) : C(z(k));
            });
        }
    });
}

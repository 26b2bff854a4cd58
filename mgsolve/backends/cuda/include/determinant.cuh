// The product of a factor's diagonal, in double precision. The exponent is kept apart, so that no
// partial product leaves the range. After a zero pivot the rest of the diagonal no longer matters.

#include "common.cuh"

struct Determinant {
    complex<double> fraction = 1;
    int exponent = 0;
    bool singular = false;

    // The fraction of z. Its power of two is added to the exponent.
    complex<double> fraction_of(complex<double> z) {
        int own;
        const double size = frexp(IS_COMPLEX ? fmax(fabs(z.re), fabs(z.im)) : z.re, &own);
        exponent += own;
        return IS_COMPLEX ? complex<double>(ldexp(z.re, -own), ldexp(z.im, -own)) : size;
    }

    // The product of pivot(k) for k below n, with a change of sign wherever swapped(k).
    template <class Pivot, class Swapped> Determinant(int n, Pivot pivot, Swapped swapped) {
        constexpr int RUN = 256;  // A product of this many fractions cannot leave the range.
        for (int first = 0; first < n; first += RUN) {
#pragma unroll 8
            for (int k = first; k < min(first + RUN, n); ++k) {
                const T x = swapped(k) ? -pivot(k) : pivot(k);
                const auto own = fraction_of({real_of(x), imag_of(x)});
                fraction = IS_COMPLEX ? fraction * own : complex<double>(fraction.re * own.re);
                singular |= x == T(0);
            }
            fraction = fraction_of(fraction);
        }
    }

    double size() const { return IS_COMPLEX ? hypot(fraction.re, fraction.im) : fabs(fraction.re); }

    // log |det|. With the fraction around 1, a determinant near 1 loses nothing to cancellation.
    double logarithm() const {
        const bool low = size() < 0.75;
        if (singular) return log(0.0);
        return fma((double)(exponent - low), log(2.0), log(low ? 2 * size() : size()));
    }

    // The determinant, or with `sign` the number of magnitude 1 in its direction.
    T value(bool sign) const {
        if (singular) return T(0);
        if (sign && !IS_COMPLEX) return T(fraction.re * 0 + copysign(1.0, fraction.re));
        const complex<double> z =
            sign ? fraction / size()
                 : complex<double>(ldexp(fraction.re, exponent), ldexp(fraction.im, exponent));
        return from_parts<T>(z.re, z.im);
    }

    // Write the determinant to `values`, or if there are `logarithms` its sign and its logarithm.
    void store(T* values, Real* logarithms, i64 matrix, bool finite) const {
        values[matrix] = finite ? value(logarithms) : missing<T>();
        if (logarithms) logarithms[matrix] = finite ? Real(logarithm()) : missing<Real>();
    }
};

// Division by a number that serves several times, at the cost of a few products each.

#include "scalar.cuh"

// The quotient gets one correction, and that of equal numbers is exactly 1: equal rows must cancel.
struct Divisor {
    Real scale;  // brings the number near 1, where its reciprocal is safe
    T scaled, inverse;

    Divisor(T by) {
        scale = power_of_two(EXPONENT_BIAS - min(stored_exponent(by), 2 * EXPONENT_BIAS - 1));
        scaled = by * scale;
        inverse = IS_COMPLEX ? conjugate(scaled) * reciprocal(squared(scaled))
                             : T(reciprocal(real_of(scaled)));
    }

    // For a quotient that cannot overflow.
    T bounded(T x) const {
        x = x * scale;
        if (IS_COMPLEX && x == scaled) return T(1);
        const T quotient = x * inverse;
        return add_product(quotient, add_product(x, -quotient, scaled), inverse);
    }

    // Without the correction, as the BLAS divide.
    T roughly(T x) const { return x * scale * inverse; }

    T operator()(T x) const {
        const T plain = roughly(x);
        return is_finite(plain) ? bounded(x) : plain;
    }
};

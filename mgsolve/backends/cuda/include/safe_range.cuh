// The power of two that brings a matrix into the safe range, by the rule of backends/scaling.py.

#include "scalar.cuh"

constexpr int MARGIN = IS_SINGLE ? 24 : 54;

bool is_tiny(int stored_exponent) { return stored_exponent <= MARGIN; }
bool is_huge(int stored_exponent) { return stored_exponent >= NO_EXPONENT - MARGIN; }

// The largest and smallest stored exponents among the entries that are not zero.
struct Exponents {
    int largest = 0, smallest = NO_EXPONENT;

    void include(T x) {
        largest = max(largest, stored_exponent(x));
        if (x != T(0)) smallest = min(smallest, stored_exponent(x));
    }

    // Join those of several threads, given their way to find the largest of their numbers.
    template <class Largest> void join(Largest of_all) {
        largest = of_all(largest), smallest = -of_all(-smallest);
    }

    int shift() const {
        if (largest == NO_EXPONENT || smallest == NO_EXPONENT) return 0;
        return is_tiny(largest) ? 2 * MARGIN : is_huge(largest) && !is_tiny(smallest) ? -MARGIN : 0;
    }
};

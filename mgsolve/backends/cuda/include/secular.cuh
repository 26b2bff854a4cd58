// The roots of the secular equation f(λ) = 1 + Σ weights[i] / (poles[i] − λ), a thread each.
//
// The poles ascend, and root j lies between pole j and the next. It is held as its offset from the
// nearer of the two, so that its distance from every pole is known to the last digits.

#include "common.cuh"

struct Secular {
    const double *poles, *weights;
    int count;

    // The terms of f from `first` to `stop` and their slope, at `offset` from `origin`.
    struct Terms {
        double sum = 0, slope = 0;
    };
    Terms terms(int first, int stop, double origin, double offset) const {
        Terms found;
#pragma unroll 4
        for (int i = first; i < stop; ++i) {
            const double inverse = reciprocal(poles[i] - origin - offset);
            const double term = weights[i] * inverse;
            found.sum += term, found.slope = fma(term, inverse, found.slope);
        }
        return found;
    }

    // Find the pole `near` to root j and the root's `offset`. Return false if that fails.
    bool solve(int j, int& near, double& offset) const {
        constexpr double ROUNDING = 0x1p-53;
        constexpr int MOST_STEPS = 120;
        // The last root is below the sum of the weights. It gets a pole of weight 0 to its right.
        const bool last = j == count - 1;
        double gap = last ? 0 : poles[j + 1] - poles[j];
        for (int i = 0; i < (last ? count : 0); ++i) gap += 4 * weights[i];
        const double middle = 1 + terms(0, count, poles[j], gap / 2).sum;
        const bool left = last || middle >= 0;
        near = left ? j : j + 1;
        const double origin = poles[near], far = left ? gap : -gap;
        const double own = weights[near], other = last ? 0 : weights[left ? j + 1 : j];

        // The first guess takes the two poles as they are, and the others as a constant.
        const double rest = middle * far + 2 * (own - other), sum = rest + own + other;
        const double radical = sqrt((sum - 2 * own) * (sum - 2 * own) + 4 * own * other);
        offset = far * (sum > 0 ? 2 * own / (sum + radical) : (sum - radical) / (2 * rest));
        double inner = 0, outer = fabs(far) / 2, previous = 0;  // bounds on |offset|, and last f
        if (!(offset * far > 0 && fabs(offset) <= outer)) offset = far / 2;
        bool fixed_weight = true;
        for (int step = 0; step < MOST_STEPS; ++step) {
            const Terms below = terms(0, j + 1, origin, offset);
            const Terms above = terms(j + 1, count, origin, offset);
            const double f = 1 + below.sum + above.sum, slope = below.slope + above.slope;
            if (fabs(f) <= 4 * ROUNDING * (1 - below.sum + above.sum)) return true;
            ((f > 0) == left ? outer : inner) = fabs(offset);
            if (outer - inner <= 4 * ROUNDING * outer) return true;
            // Match f and its slope with two poles. As in LAPACK's laed4, the near one has either
            // its own weight or that of its whole side, and a slow step changes the method.
            if (f * previous > 0 && fabs(f) > fabs(previous) / 10) fixed_weight = !fixed_weight;
            previous = f;
            const double to_near = -offset, to_far = far - offset;
            const double near_slope = fixed_weight && !last ? own / (offset * offset)
                                      : left                ? below.slope
                                                            : above.slope;
            const double c = f - to_near * near_slope - to_far * (slope - near_slope);
            const double p = (to_near + to_far) * f - to_near * to_far * slope;
            const double q = to_near * to_far * f, root = sqrt(fabs(p * p - 4 * q * c));
            const double change = p <= 0 ? (p - root) / (2 * c) : 2 * q / (p + root);
            const double next = left ? offset + change : -(offset + change);
            // A step that leaves the bounds gives way to bisection, first of the exponent.
            const bool trusted = inner < next && next < outer && (step < 24 || step % 2);
            const double halfway = inner == 0          ? outer * 0x1p-16
                                   : outer > 4 * inner ? sqrt(inner * outer)
                                                       : (inner + outer) / 2;
            offset = copysign(trusted ? next : halfway, far);
        }
        return false;
    }
};

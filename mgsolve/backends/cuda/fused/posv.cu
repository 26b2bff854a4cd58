// Screen, factor and solve A X = B by Cholesky, without ever storing the factor.

#include "cholesky.cuh"
#include "substitution.cuh"

struct Vectors {
    RightHandSides rhs;
    short code;
    short shift;  // The matrix was multiplied by 2 ^ shift to bring it into the safe range.
};
typedef Workspace<Definite, Vectors> Space;

// With `conjugated`, the lower triangle of `input` is that of A's conjugate.
KERNEL(Space)
void posv(i64 count, char* overflow, View input, View b, View x, i64 k, int* info, i64 conjugated) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        fetch_lower(space, input);
        Definite& a = space.matrices();
        Vectors& own = space.vectors();
        const auto lower = [&](int i, int j) { return conjugated ? conjugate(a(i, j)) : a(i, j); };
        const auto prepare = [&] {
            const int exponent = lower_exponent(a), shift = is_tiny(exponent) ? 2 * MARGIN : 0;
            if (in_any_team(shift)) shift_triangle(a, shift);
            const int failure = factor(a), code = exponent == NO_EXPONENT ? NOT_FINITE : failure;
            space.report(info, code);
            if (member() == 0) own.code = code, own.shift = shift;
            sync_team();
        };
        const auto substitute = [&] {
            solve_scaled(own, [&] {
                Substitution rows(own.rhs, [](int i) { return i; });
                rows.solve<false>(lower, false);
                rows.solve<true>([&](int i, int j) { return conjugate(lower(j, i)); }, false);
            });
        };
        solve_columns(space, b, x, k, prepare, substitute,
                      [&](int of) { return space.vectors(of).code; });
    });
}

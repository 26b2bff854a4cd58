// Screen, factor and solve A X = B, without ever storing the factor.

#include "elimination.cuh"
#include "substitution.cuh"

struct Vectors : Pivoting {
    RightHandSides rhs;
};
typedef Workspace<Square, Vectors> Space;

KERNEL(Space)
void solve(i64 count, char* overflow, View input, View b, View x, i64 k, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.fetch_all(input);
        Square& a = space.matrices();
        Vectors& own = space.vectors();
        const auto entry = [&](int i, int j) { return a(i, j); };
        const auto prepare = [&] {
            scale_if_unsafe(a, own);
            space.report(info, factor(space, input));
        };
        const auto substitute = [&] {
            solve_scaled(own, [&] {
                Substitution rows(own.rhs, [&](int i) { return own.order[i]; });
                rows.solve<false>(entry, true);
                rows.solve<true>(entry, false);
            });
        };
        solve_columns(space, b, x, k, prepare, substitute,
                      [&](int of) { return space.vectors(of).code; });
    });
}

// Screen, factor and solve A X = B, without ever storing the factor.

#include "elimination.cu"
#include "substitution.cu"

struct Vectors : Pivoting {
    Sides sides;
};
typedef Workspace<Square, Vectors> Space;

KERNEL(Space)
void solve(i64 count, char* overflow, View input, View b, View x, i64 k, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.each<N, N>(input, [&](const T& entry, int of, int i, int j) {
            space.fetch(space.matrices(of)(i, j), entry);
        });
        Square& a = space.matrices();
        Vectors& own = space.vectors();
        const auto entry = [&](int i, int j) { return a(i, j); };
        const auto prepare = [&] { space.report(info, factor(space, input)); };
        const auto substitute = [&] {
            Substitution rows(own.sides, [&](int i) { return own.order[i]; });
            rows.solve<false>(entry, true);
            rows.solve<true>(entry, false);
        };
        solve_columns(space, b, x, k, prepare, substitute,
                      [&](int of) { return space.vectors(of).code; });
    });
}

// Solve with stored factors: X = U⁻¹ L⁻¹ B, for the triangles L and U of one matrix.

#include "substitution.cuh"

// How a triangle is used, in the order of the back-end protocol's Triangle.
enum Triangle { SKIP, PLAIN, UNIT_DIAGONAL, ADJOINT };

typedef Matrix<N, N> Square;
struct Vectors {
    RightHandSides rhs;
    short rows[N];
};
typedef Workspace<Square, Vectors> Space;

// `orders`, unless it is null, gathers the rows of B, or with `scatter` scatters those of X.
KERNEL(Space)
void substitute(i64 count, char* overflow, View factors, View b, View x, i64 k, i64 lower,
                i64 upper, i64 conjugated, const int* orders, i64 scatter) {
    const bool with_lower = lower != SKIP, with_upper = upper != SKIP && upper != ADJOINT;
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.each<N, N>(factors, [&](const T& entry, int of, int i, int j) {
            if ((with_lower && i >= j) || (with_upper && i <= j))
                space.fetch(space.matrices(of)(i, j), entry);
        });
        if (orders)
            space.each<N, 1>(orders,
                             [&](int row, int of, int i, int) { space.vectors(of).rows[i] = row; });
        Square& a = space.matrices();
        const auto entry = [&](int i, int j) { return conjugated ? conjugate(a(i, j)) : a(i, j); };
        const auto mirror = [&] {
            if (upper != ADJOINT) return;
#pragma unroll 1
            for (int j = member(); j < N; j += TEAM)
                for (int i = 0; i < j; ++i) a(i, j) = conjugate(a(j, i));
        };
        const bool ordered = orders && team() < space.present;
        const auto solve = [&] {
            const short* order = space.vectors().rows;
            Substitution rows(space.vectors().rhs,
                              [&](int i) { return ordered && !scatter ? order[i] : i; });
            if (lower != SKIP) rows.solve<false>(entry, lower == UNIT_DIAGONAL);
            if (upper != SKIP) rows.solve<true>(entry, upper == UNIT_DIAGONAL);
            if (ordered && scatter) rows.scatter([&](int i) { return order[i]; });
        };
        solve_columns(space, b, x, k, mirror, solve, [](int) { return false; });
    });
}

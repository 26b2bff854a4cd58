// Screen, factor and solve A X = B, without ever storing the factor.

#include "elimination.cuh"
#include "substitution.cuh"

struct Vectors : Pivoting {
    RightHandSides rhs;
};
typedef Workspace<Square, Vectors> Space;

// If the matrix was scaled, bring each right-hand side into the safe range too. Two bits for each
// say whether it rose or fell. Inlined, this rare step would cost the kernel registers.
__noinline__ unsigned scale_rhs(Vectors& own) {
    unsigned moves = 0;
#pragma unroll 1
    for (int c = 0; c < WIDTH; ++c) {
        Exponents found;
#pragma unroll 1
        for (int i = member(); i < (own.shift ? N : 0); i += TEAM) found.include(own.rhs(i, c));
        found.join([](int x) { return across_team(x, Larger()); });
#pragma unroll 1
        for (int i = member(); i < N; i += TEAM)
            own.rhs(i, c) = own.rhs(i, c) * power_of_two(found.shift());
        moves |= (found.shift() > 0 ? 1 : found.shift() < 0 ? 2 : 0) << 2 * c;
    }
    sync_team();
    return moves;
}

// Undo that on the solution, and also the matrix's shift.
void scale_solution(Vectors& own, unsigned moves) {
#pragma unroll 1
    for (int at = member(); at < N * WIDTH; at += TEAM) {
        const int i = at % N, c = at / N, move = moves >> 2 * c & 3;
        const int shift = move == 1 ? 2 * MARGIN : move ? -MARGIN : 0;
        own.rhs(i, c) = own.rhs(i, c) * power_of_two(own.shift - shift);
    }
}

KERNEL(Space)
void solve(i64 count, char* overflow, View input, View b, View x, i64 k, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.each<N, N>(input, [&](const T& entry, int of, int i, int j) {
            space.fetch(space.matrices(of)(i, j), entry);
        });
        Square& a = space.matrices();
        Vectors& own = space.vectors();
        const auto entry = [&](int i, int j) { return a(i, j); };
        const auto prepare = [&] {
            scale_if_unsafe(a, own);
            space.report(info, factor(space, input));
        };
        const auto substitute = [&] {
            const bool scaled = in_any_team(own.shift);
            const unsigned moves = scaled ? scale_rhs(own) : 0;
            Substitution rows(own.rhs, [&](int i) { return own.order[i]; });
            rows.solve<false>(entry, true);
            rows.solve<true>(entry, false);
            if (in_any_team(own.shift)) scale_solution(own, moves);
        };
        solve_columns(space, b, x, k, prepare, substitute,
                      [&](int of) { return space.vectors(of).code; });
    });
}

// Screen, factor and solve A X = B, without ever storing the factor.

#include "elimination.cu"
#include "substitution.cu"

struct Vectors : Pivoting {
    Sides sides;
};
typedef Workspace<Square, Vectors> Space;

// Bring each right-hand side into the safe range. Two bits for each say whether it rose or fell.
unsigned scale_sides(Sides& sides) {
    unsigned moves = 0;
#pragma unroll 1
    for (int c = 0; c < WIDTH; ++c) {
        Exponents found;
#pragma unroll 1
        for (int i = member(); i < N; i += TEAM) found.include(sides(i, c));
        found.join([](int x) { return across_team(x, Larger()); });
#pragma unroll 1
        for (int i = member(); i < N; i += TEAM)
            sides(i, c) = sides(i, c) * power_of_two(found.shift());
        moves |= (found.shift() > 0 ? 1 : found.shift() < 0 ? 2 : 0) << 2 * c;
    }
    sync_team();
    return moves;
}

// Undo that on the solution, and also the matrix's `shift`.
void scale_solution(Sides& sides, int shift, unsigned moves) {
#pragma unroll 1
    for (int at = member(); at < N * WIDTH; at += TEAM) {
        const int i = at % N, c = at / N, move = moves >> 2 * c & 3;
        sides(i, c) = sides(i, c) * power_of_two(shift - (move == 1 ? 2 * MARGIN
                                                          : move    ? -MARGIN
                                                                    : 0));
    }
}

KERNEL(Space)
void solve(i64 count, char* overflow, View input, View b, View x, i64 k, int* info) {
    Space::for_each_group_with_retry(count, overflow, [&](const Space& space, bool again) {
        space.each<N, N>(input, [&](const T& entry, int of, int i, int j) {
            space.fetch(space.matrices(of)(i, j), entry);
        });
        Square& a = space.matrices();
        Vectors& own = space.vectors();
        const auto entry = [&](int i, int j) { return a(i, j); };
        bool unsafe;
        int shift = 0;
        const auto prepare = [&] {
            if (again) shift = scale_into_range(a);
            space.report(info, factor(space, input, unsafe));
        };
        const auto substitute = [&] {
            const unsigned moves = again ? scale_sides(own.sides) : 0;
            Substitution rows(own.sides, [&](int i) { return own.order[i]; });
            rows.solve<false>(entry, true);
            rows.solve<true>(entry, false);
            if (again) scale_solution(own.sides, shift, moves);
        };
        solve_columns(space, b, x, k, prepare, substitute,
                      [&](int of) { return space.vectors(of).code; });
        return unsafe;
    });
}

// Factor again those matrices of a stack whose Cholesky has failed, with more on their diagonals.
//
// Failures are rare, so a team fetches its own matrix, and a warp without any has nothing to do.

#include "cholesky.cuh"

typedef Workspace<Definite, int> Space;

struct Amounts {
    double of[16];
};

// If the amounts are `relative`, they are multiples of the mean of the diagonal. `added` gets the
// one that has served, or 0.
KERNEL(Space)
void jitter(i64 count, char* overflow, View input, View lower, int* info, double* added,
            i64 relative, i64 tries, const Amounts amounts) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        const i64 matrix = space.first + team();
        Definite& a = space.matrices();
        int code = team() < space.present ? info[matrix] : 0;
        double unit = !relative, used = 0;
#pragma unroll 1
        for (int i = 0; i < (relative && code > 0 ? N : 0); ++i)
            unit += (double)real_of(input(matrix, i, i)) / N;
#pragma unroll 1
        for (int turn = 0; turn < tries && in_any_team(code > 0); ++turn) {
            const double amount = amounts.of[turn] * fmax(unit, 0.0);
            sync_team();
#pragma unroll 4
            for (int at = member(); at < (code > 0 ? N * N : 0); at += TEAM) {
                const int i = at / N, j = at % N;
                if (i >= j) a(i, j) = input(matrix, i, j) + T(i == j ? amount : 0);
            }
            sync_team();
            const int next = factor(a);
#pragma unroll 1
            for (int at = member(); at < (code > 0 && next == 0 ? N * N : 0); at += TEAM)
                lower(matrix, at / N, at % N) = at / N >= at % N ? a(at / N, at % N) : T(0);
            if (code > 0) code = next, used = next ? 0 : amount;
        }
        sync_team();
        space.report(info, code), space.report(added, used);
    });
}

// A V = B V diag(w) by LAPACK's hegv: with B = L Lᴴ, diagonalize L⁻¹ A L⁻ᴴ.

#include "cholesky.cuh"
#include "eigh.cuh"

struct Pencil : Square {
    Definite b;
};
struct Vectors : Band {
    short shift_a, shift_b;  // The matrices were multiplied by these powers of two.
};
typedef Workspace<Pencil, Vectors> Space;

// Bring a Hermitian matrix into the safe range, and return whether it is finite.
template <class A> bool screen(A& a, short& shift) {
    mirror(a);
    const int exponent = largest_exponent([&](int i, int j) { return a(i, j); });
    const bool unsafe = is_tiny(exponent) || is_huge(exponent);
    if (member() == 0) shift = 0;
    if (in_any_team(unsafe)) scale_into_range(a, unsafe, shift);
    return exponent != NO_EXPONENT;
}

// Substitute forwards in each vector x(·, j), a member each, with the lower triangle `entry`.
template <class X, class Entry> void substitute(X x, Entry entry) {
    FOR_EACH_MEMBER(j, 0, N) {
#pragma unroll STEPS_AT_ONCE
        for (int i = 0; i < N; ++i) {
            T sums[2] = {x(i, j), T(0)};
            in_batches<BATCH, UNROLL>(
                0, i, [&](int k) { return Pair{entry(i, k), x(k, j)}; },
                [&](int, Pair p, int slot) {
                    sums[slot % 2] = add_product(sums[slot % 2], -p.u, p.x);
                });
            x(i, j) = (sums[0] + sums[1]) * reciprocal(real_of(entry(i, i)));
        }
    }
    sync_team();
}

// A code of N + k says that B's leading minor of order k is not positive.
KERNEL(Space)
void hegv(i64 count, char* overflow, View input, View second, Real* values, T* vectors, int* info) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        space.each<N, N>(input, [&](const T& entry, int of, int i, int j) {
            if (i >= j) space.fetch(space.matrices(of)(i, j + 1), entry);
        });
        space.each<N, N>(second, [&](const T& entry, int of, int i, int j) {
            if (i >= j) space.fetch(space.matrices(of).b(i, j), entry);
        });
        finish_copies();
        Square& v = space.matrices();
        Definite& b = space.matrices().b;
        Vectors& own = space.vectors();
        const auto a = [&](int i, int j) -> T& { return v(i, j + 1); };
        const bool finite = screen(a, own.shift_a) & screen(b, own.shift_b);
        const int failure = factor(b);
        substitute(a, [&](int i, int k) { return b(i, k); });  // L⁻¹ A
        substitute([&](int i, int j) -> T& { return a(j, i); },
                   [&](int i, int k) { return conjugate(b(i, k)); });  // that times L⁻ᴴ
        diagonalize(space, v, own);
        if constexpr (VECTORS) {
            const Real unscale = power_of_two(-own.shift_b / 2);
            substitute([&](int i, int j) -> T& { return v(N - 1 - i, j); },
                       [&](int i, int k) {
                           return conjugate(b(N - 1 - k, N - 1 - i)) * unscale;
                       });  // L⁻ᴴ V
        }
        if (member() == 0) own.code = !finite ? NOT_FINITE : failure ? N + failure : own.code;
        space.report(info, member() == 0 ? own.code : 0);
        __syncthreads();
        space.each<1, N>(values, [&](Real& entry, int of, int, int j) {
            Vectors& its = space.vectors(of);
            entry = eigenvalue(its, j) * power_of_two(its.shift_b - its.shift_a);
        });
        store_eigenvectors(space, vectors);
    });
}

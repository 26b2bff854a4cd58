// The Cholesky factors of a stack. A matrix that fails gets NaN.

#include "cholesky.cuh"

typedef Workspace<Definite, int> Space;

// `norms` may be null.
KERNEL(Space)
void cholesky(i64 count, char* overflow, View input, T* lower, int* info, double* norms) {
    Space::for_each_group(count, overflow, [&](const Space& space) {
        fetch_lower(space, input);
        finish_copies();
        Definite& a = space.matrices();
        const int exponent = lower_exponent(a);
        const bool finite = exponent != NO_EXPONENT;
        if (norms) {
            const double norm = one_norm([&](int i, int j) { return hermitian(a, i, j); });
            space.report(norms, finite ? norm : missing<double>());
        }
        // No step can overflow, but those on a tiny matrix would lose digits to underflow.
        const bool lifted = is_tiny(exponent), any = in_any_team(lifted);
        if (any) shift_triangle(a, lifted ? 2 * MARGIN : 0);
        const int failure = factor(a), code = finite ? failure : NOT_FINITE;
        if (any) shift_triangle(a, lifted ? -MARGIN : 0);
        space.report(info, code);
        if (member() == 0) space.vectors() = code;
        __syncthreads();
        space.each<N, N>(lower, [&](T& entry, int of, int i, int j) {
            const T x = i >= j ? space.matrices(of)(i, j) : T(0);
            entry = space.vectors(of) ? missing<T>() : x;
        });
    });
}

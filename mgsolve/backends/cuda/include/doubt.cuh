// When a triangle R and its inverse show that a matrix has full rank, with no need for an SVD.

// What is known of a result that was computed as if the rank were full.
enum Doubt : char { NONE, RANK_UNKNOWN, USELESS };

// The arguments are squares of Frobenius norms. Their product bounds the condition number's square.
Doubt doubt_of(double size, double inverse_size, double cutoff) {
    const double bound = size * inverse_size;
    return !isfinite(bound) ? USELESS : bound * cutoff * cutoff < 0.25 ? NONE : RANK_UNKNOWN;
}

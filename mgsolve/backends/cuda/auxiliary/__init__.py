"""Copies, casts, sums and scalings of stacks, which LAPACK calls auxiliary routines."""

"""Mixed precision: a factor in single precision, and iterative refinement to double."""

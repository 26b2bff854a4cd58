"""Functions of matrices: the exponential, the square root, the logarithm, and any of an eigh."""

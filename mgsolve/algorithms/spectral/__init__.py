"""Eigenvalues, singular values and the polar decomposition."""

"""Householder QR on block columns and by TSQR, and least squares in one pass."""

"""Stacks of matrices that are too large for one fused kernel, by blocked algorithms.

Each step runs across the whole batch: kernels of our own take the panels, and cuBLAS's batched
products the rest.
"""

"""Predicted times on many GPUs: the real task graph and placement, replayed with measured costs."""

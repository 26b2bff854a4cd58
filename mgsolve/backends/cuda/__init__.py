"""The back end for NVIDIA GPUs.

``driver`` and ``context`` import without CuPy. The other modules need it, and are imported when the
first Context is made.
"""

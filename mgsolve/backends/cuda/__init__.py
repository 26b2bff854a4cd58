"""The back end for NVIDIA GPUs.

``driver``, ``nvml``, ``toolkit`` and ``context`` import without CuPy. The modules that need it are
imported when the first Context is made.
"""

"""The back end for NVIDIA GPUs.

``context``, and the runtime's ``driver``, ``nvml``, ``toolkit`` and ``loader``, import without
CuPy. The modules that need it are imported when the first Context is made, so no ``__init__`` here
may import anything.
"""

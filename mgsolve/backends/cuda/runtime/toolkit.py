"""What the installed CUDA libraries can do, found without loading them."""

import functools
from importlib import metadata

# CUDA 12's Xsyevd refuses a workspace of 2³¹ entries, which it reaches near n = 23,000, and its SVD
# needs more than that does. This leaves room for 8 n².
_CUDA_12_ORDER = 16_000
# Each package's major version in CUDA 13. The last tells of a toolkit that pip did not install.
_PACKAGES = {"nvidia-cusolver-cu12": 12, "nvidia-cusolver": 12, "cuda-bindings": 13}


@functools.cache
def largest_order() -> int | None:
    """Return the largest n that cuSOLVER takes in one eigh or SVD, or None for any."""
    for name, major in _PACKAGES.items():
        for package in metadata.distributions(name=name):
            return _CUDA_12_ORDER if int(package.version.partition(".")[0]) < major else None
    return None

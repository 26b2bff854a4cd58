"""Dense linear algebra for Dask on many GPUs.

The names below and the functions of ``mgsolve.local`` are the public interface. All other modules
are private.
"""

from mgsolve import local
from mgsolve.backends.cuda.context import Context
from mgsolve.errors import NOT_FINITE, DeviceError, LinAlgError
from mgsolve.explanation import explain
from mgsolve.factors.cholesky import Cholesky
from mgsolve.factors.lu import LU
from mgsolve.linalg import cholesky, det, inv, slogdet, solve, solve_triangular
from mgsolve.runtime.clusters import cluster, setup
from mgsolve.runtime.inventory import devices
from mgsolve.runtime.serializer import install as _install_serializer

__version__ = "0.1.0"

__all__ = [
    "LU",
    "NOT_FINITE",
    "Cholesky",
    "Context",
    "DeviceError",
    "LinAlgError",
    "cholesky",
    "cluster",
    "det",
    "devices",
    "explain",
    "inv",
    "local",
    "setup",
    "slogdet",
    "solve",
    "solve_triangular",
]

_install_serializer()

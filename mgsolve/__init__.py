"""Dense linear algebra for Dask on many GPUs.

The names below, and the functions of ``mgsolve.local`` and ``mgsolve.xarray``, are the public
interface. All other modules are private.
"""

import importlib as _importlib
from types import ModuleType as _Module

from mgsolve import local
from mgsolve.acceleration.switch import accelerate
from mgsolve.backends.cuda.context import Context
from mgsolve.errors import ILL_CONDITIONED, NOT_FINITE, DeviceError, LinAlgError
from mgsolve.explanation import explain
from mgsolve.factors.cholesky import Cholesky
from mgsolve.factors.eigh import Eigh
from mgsolve.factors.loading import load
from mgsolve.factors.lu import LU
from mgsolve.factors.qr import QR
from mgsolve.factors.svd import SVD
from mgsolve.least_squares import lstsq, matrix_rank, pinv
from mgsolve.linalg.eigenvalues import eig, eigh, eigvals, eigvalsh
from mgsolve.linalg.factorizations import cholesky, cholesky_pivoted, polar, qr
from mgsolve.linalg.singular_values import svd, svd_truncated, svdvals
from mgsolve.linalg.systems import det, inv, slogdet, solve, solve_triangular
from mgsolve.matrix_functions import expm, logm, sqrtm
from mgsolve.products import matmul
from mgsolve.regression import regress
from mgsolve.runtime.clusters import cluster, setup
from mgsolve.runtime.inventory import devices
from mgsolve.runtime.progress import progress
from mgsolve.runtime.records import ledger
from mgsolve.runtime.serializer import install as _install_serializer

__version__ = "0.1.0"

__all__ = [
    "ILL_CONDITIONED",
    "LU",
    "NOT_FINITE",
    "QR",
    "SVD",
    "Cholesky",
    "Context",
    "DeviceError",
    "Eigh",
    "LinAlgError",
    "accelerate",
    "cholesky",
    "cholesky_pivoted",
    "cluster",
    "det",
    "devices",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "explain",
    "expm",
    "inv",
    "ledger",
    "load",
    "local",
    "logm",
    "lstsq",
    "matmul",
    "matrix_rank",
    "pinv",
    "polar",
    "progress",
    "qr",
    "regress",
    "setup",
    "slogdet",
    "solve",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svd_truncated",
    "svdvals",
]

_install_serializer()


def __getattr__(name: str) -> _Module:
    if name == "xarray":  # It is imported on first use, because xarray is optional.
        return _importlib.import_module("mgsolve.xarray")
    raise AttributeError(f"module 'mgsolve' has no attribute {name!r}")

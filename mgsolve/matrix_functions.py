"""The exponential, the square root and the logarithm of square matrices."""

from typing import Any

import dask.array as da

from mgsolve import methods
from mgsolve.factors.general import Function


def expm(a: Any, *, errors: str = "raise") -> da.Array:
    """Compute the matrix exponential.

    Parameters
    ----------
    a : array of shape (..., n, n)
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Returns
    -------
    exponential : lazy array of shape (..., n, n)

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or its exponential overflows.

    Examples
    --------
    >>> mg.expm([[0, 2], [0, 0]]).compute()
    array([[1., 2.],
           [0., 1.]])
    """
    return Function(a, methods.expm(), errors).value()


def sqrtm(a: Any, *, errors: str = "raise") -> da.Array:
    """Compute the principal square root, whose eigenvalues have no negative real part.

    Parameters
    ----------
    a : array of shape (..., n, n)
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Returns
    -------
    root : lazy array of shape (..., n, n)
        It is real if ``a`` is.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or has no such root. A real matrix with a negative eigenvalue
        has only a complex one, so pass that matrix as complex.

    Examples
    --------
    >>> mg.sqrtm([[4, 5], [0, 9]]).compute().round(12)
    array([[2., 1.],
           [0., 3.]])
    """
    return Function(a, methods.principal(logarithm=False), errors).value()


def logm(a: Any, *, errors: str = "raise") -> da.Array:
    """Compute the principal matrix logarithm.

    Parameters
    ----------
    a : array of shape (..., n, n)
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Returns
    -------
    logarithm : lazy array of shape (..., n, n)
        It is real if ``a`` is.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or is singular. A real matrix with a negative eigenvalue has
        only a complex logarithm, so pass that matrix as complex.

    Examples
    --------
    >>> mg.logm([[1, 2], [0, 1]]).compute().round(12)
    array([[0., 2.],
           [0., 0.]])
    """
    return Function(a, methods.principal(logarithm=True), errors).value()

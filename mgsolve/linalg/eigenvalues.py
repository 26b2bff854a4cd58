"""The eigenvalues and eigenvectors of Hermitian and of general matrices."""

from typing import Any, NamedTuple

import dask.array as da

from mgsolve import checks, spellings
from mgsolve.factors.eigh import Eigenvalues, Eigh
from mgsolve.factors.general import Eig


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


def eigh(
    a: Any,
    UPLO: Any = "L",
    *,
    b: Any = None,
    lower: bool | None = None,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
    errors: str = "raise",
    **options: Any,
) -> Any:
    """Find the eigenvalues and eigenvectors of Hermitian matrices.

    Parameters
    ----------
    a : array of shape (..., n, n)
    UPLO : {"L", "U"}
        The triangle that is read. An array in this place is ``b``, as in SciPy's ``eigh(a, b)``.
    b : array of shape (..., n, n), optional
        A positive definite matrix, for the generalized problem a v = w b v.
    lower : bool, optional
        SciPy's spelling: False means ``UPLO="U"``.
    eigvals_only : bool
        Give only the eigenvalues, as ``eigvalsh`` does.
    subset_by_index : (int, int), optional
        Keep the eigenvalues from the first position to the second. Both are included, and the
        smallest eigenvalue has position 0.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    eigenvalues : lazy array of shape (..., n)
        They are in ascending order.
    eigenvectors : lazy array of shape (..., n, n)
        They are its columns, and their signs are arbitrary.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, ``b`` is not positive definite, or the iteration does not
        converge.
    NotImplementedError
        For SciPy's ``subset_by_value``, and for a ``type`` other than 1.

    Examples
    --------
    >>> w, v = mg.eigh([[2, 1], [1, 2]])
    >>> w.compute().round(12)
    array([1., 3.])
    """
    spellings.accept("eigh", options)
    UPLO, b = _triangle_and_b(UPLO, b, lower)
    kind = Eigenvalues if checks.flag("eigvals_only", eigvals_only) else Eigh
    f = kind(a, UPLO, b=b, subset_by_index=subset_by_index, errors=errors)
    return f.eigenvalues if eigvals_only else EighResult(f.eigenvalues, f.eigenvectors)


def eigvalsh(
    a: Any,
    UPLO: Any = "L",
    *,
    b: Any = None,
    lower: bool | None = None,
    subset_by_index: Any = None,
    errors: str = "raise",
    **options: Any,
) -> da.Array:
    """Find only the eigenvalues of Hermitian matrices, which costs less than ``eigh``.

    Parameters
    ----------
    a, UPLO, b, lower, subset_by_index, errors, **options
        As for ``eigh``.

    Returns
    -------
    eigenvalues : lazy array of shape (..., n)
        They are in ascending order.

    Raises
    ------
    LinAlgError
        As ``eigh`` does.

    Examples
    --------
    >>> mg.eigvalsh([[2, 1], [1, 2]]).compute().round(12)
    array([1., 3.])
    """
    spellings.accept("eigvalsh", options)
    UPLO, b = _triangle_and_b(UPLO, b, lower)
    return Eigenvalues(a, UPLO, b=b, subset_by_index=subset_by_index, errors=errors).eigenvalues


def eig(
    a: Any, b: None = None, *, right: bool = True, errors: str = "raise", **options: Any
) -> Any:
    """Find the eigenvalues and eigenvectors of general matrices.

    Each matrix must fit one worker. For Hermitian matrices ``eigh`` is faster.

    Parameters
    ----------
    a : array of shape (..., n, n)
    b : None
        SciPy's generalized problem is not served.
    right : bool
        False gives only the eigenvalues, as in SciPy.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    eigenvalues : lazy array of shape (..., n)
        They are always complex, and in no particular order. Those of a real matrix come in exact
        conjugate pairs.
    eigenvectors : lazy array of shape (..., n, n)
        They are its columns, and have length 1.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or the iteration does not converge.
    NotImplementedError
        For SciPy's ``b``, ``left`` and ``homogeneous_eigvals``.

    Examples
    --------
    >>> w, v = mg.eig([[0, -1], [1, 0]])
    >>> np.sort(w.compute().imag).round(12)
    array([-1.,  1.])
    """
    spellings.accept("eig", options | {"b": b})
    f = Eig(a, checks.flag("right", right), errors)
    return EigResult(f.values(), f.vectors()) if right else f.values()


def eigvals(a: Any, b: None = None, *, errors: str = "raise", **options: Any) -> da.Array:
    """Find only the eigenvalues of general matrices, which costs less than ``eig``.

    Parameters
    ----------
    a, b, errors, **options
        As for ``eig``.

    Returns
    -------
    eigenvalues : lazy array of shape (..., n)
        They are always complex, and in no particular order.

    Raises
    ------
    LinAlgError
        As ``eig`` does.

    Examples
    --------
    >>> np.sort(mg.eigvals([[1, 5], [0, 2]]).compute())
    array([1.+0.j, 2.+0.j])
    """
    spellings.accept("eigvals", options | {"b": b})
    return Eig(a, False, errors).values()


def _triangle_and_b(second: Any, b: Any, lower: bool | None) -> tuple[str, Any]:
    """The second argument is NumPy's UPLO if it is text, and otherwise SciPy's b."""
    if second is None or hasattr(second, "shape") or isinstance(second, list | tuple):
        if second is not None and b is not None:
            raise TypeError("b was passed twice, as the second argument and by name; drop one.")
        second, b = "L", b if second is None else second
    checks.option("UPLO", second, ("L", "U", "l", "u"))
    if lower is None:
        return second, b
    if checks.flag("lower", lower) and second in "Uu":
        raise ValueError('lower=True and UPLO="U" contradict each other; pass only one.')
    return "L" if lower else "U", b

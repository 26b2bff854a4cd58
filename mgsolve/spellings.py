"""The options of SciPy that have no effect here, and those that cannot be served."""

from typing import Any

_WITHOUT_EFFECT = {"overwrite_a", "overwrite_b", "check_finite", "lwork", "driver", "lapack_driver"}

_GENERALIZED = (
    "for Hermitian a and positive definite b use mg.eigh(a, b), and for a well-conditioned b "
    "mg.eig(mg.solve(b, a))"
)
_NOT_SERVED = {  # the functions that take it, its default, and what to use for another value
    "pivoting": (
        ("qr",),
        False,
        "mg.lstsq and mg.matrix_rank deal with a deficient rank, and mg.cholesky_pivoted of aᴴ a "
        "picks the leading columns",
    ),
    "subset_by_value": (
        ("eigh", "eigvalsh"),
        None,
        "a lazy result needs a known shape, so use subset_by_index, or select from the result",
    ),
    "type": (
        ("eigh", "eigvalsh"),
        1,
        "with L = mg.cholesky(b), the eigenvalues of a b and of b a are those of Lᴴ a L",
    ),
    "b": (("eig", "eigvals"), None, _GENERALIZED),
    "left": (("eig",), False, "the left eigenvectors are the eigenvectors of aᴴ"),
    "homogeneous_eigvals": (("eig", "eigvals"), False, "without b, every second coordinate is 1"),
}


def accept(function: str, options: dict[str, Any]) -> None:
    """Check the keyword arguments that ``function`` does not name itself."""
    for name, value in options.items():
        if name in _WITHOUT_EFFECT:
            continue
        functions, default, remedy = _NOT_SERVED.get(name, ((), None, ""))
        if function not in functions:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
        if (value is not None) if default is None else (value != default):
            raise NotImplementedError(f"mg.{function} does not serve the option {name}; {remedy}.")

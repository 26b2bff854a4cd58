"""mgsolve's functions on ``xarray.DataArray``, by the names of dimensions.

``dims=("i", "j")`` names the rows and the columns of the matrices. All other dimensions are the
batch, and broadcast by name. A right-hand side is a vector along ``i`` whatever other dimensions it
has, and its solution lies along ``j``. Results are lazy, and keep their coordinates.
"""

from collections.abc import Callable, Hashable
from typing import Any

import dask.array as da
import numpy as np
import xarray as _xr

from mgsolve import least_squares, matrix_functions, products, regression
from mgsolve.linalg import eigenvalues, factorizations, singular_values, systems

__all__ = [
    "cholesky",
    "cholesky_pivoted",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "logm",
    "lstsq",
    "matmul",
    "matrix_rank",
    "pinv",
    "polar",
    "qr",
    "regress",
    "slogdet",
    "solve",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svd_truncated",
    "svdvals",
]

# The dimensions of a result are written as letters: i and j for the matrix's, I and J for second
# copies of those, k for the columns of b, m for the new dimension, and p for the pivots' order.
_WORDS = {"I": "i_2", "J": "j_2", "m": "mode", "p": "pivot", "k": ""}
_RESHAPING = (
    *("mode", "compute_uv", "full_matrices", "eigvals_only", "right", "return_rank"),
    *("trans", "transposed"),
)
_COLUMN = object()  # the dimension that makes a lone vector into a matrix of one column

_DOC = """``mg.{name}`` on DataArrays.

    Parameters
    ----------
    a : DataArray{b}
    dims : (str, str)
        The dimensions of a's rows and of its columns, here called i and j.
    **options
        The options of ``mg.{name}``, except those that change the form of its results.

    Returns
    -------
    lazy DataArrays, as many as ``mg.{name}`` gives
        Besides the batch, their dimensions are {results}.

    Raises
    ------
    ValueError
        If a dimension is missing or ambiguous, or the operands' coordinates differ.
    LinAlgError
        As ``mg.{name}`` does.

    Examples
    --------
    >>> a = xr.DataArray([[2.0, 1.0], [1.0, 2.0]], dims=("i", "j"))
    >>> mg.xarray.{name}({arguments}, dims=("i", "j")){first}.dims
    {example}
    """


def _by_name(
    function: Callable[..., Any], *results: str, along: str = "", k: bool = False, **fixed: Any
) -> Callable[..., Any]:
    """``function`` by dimension names. It takes a ``b`` that lies ``along`` i or j, or a rank k."""
    name = function.__name__.lstrip("_")

    def call(a: Any, *rest: Any, dims: tuple[Hashable, Hashable], **options: Any) -> Any:
        for option in options.keys() & _RESHAPING:
            if option not in fixed or options.pop(option) != fixed[option]:
                raise TypeError(
                    f"mgsolve.xarray.{name} does not take {option}, which changes the dimensions "
                    f"of the results; swap dims for a transpose, or use mg.{name} on the .data."
                )
        if len(rest) > bool(along or k or name in ("eigh", "eigvalsh")):
            raise TypeError(f"mgsolve.xarray.{name} takes its options by name; name them.")
        options |= dict(zip("k" if k else "b", rest, strict=False))
        return _apply(function, a, dims, along, _forms(results, options), options | fixed)

    shown = [tuple(filter(None, (_WORDS.get(x, x) for x in result))) for result in results]
    call.__name__ = call.__qualname__ = name
    call.__doc__ = _DOC.format(
        name=name,
        b=f"\n    b : DataArray\n        A vector along {along}." * bool(along)
        + "\n    k : int" * k,
        results=", ".join(f"({', '.join(x)})" for x in shown),
        arguments={"i": "a, a.sum('j')", "j": "a, a.sum('i')", "": "a" + ", 1" * k}[along],
        first="[0]" * (len(results) > 1),
        example=shown[0],
    )
    return call


def _forms(results: tuple[str, ...], options: dict[str, Any]) -> tuple[str, ...]:
    """The dimensions of the results, which two options change."""
    if options.get("side") == "left":
        return "ij", "iI"
    return ("jk", "k", "k", "km") if options.get("nan_policy") == "omit" else results


def _apply(
    function: Callable[..., Any],
    a: Any,
    dims: Any,
    along: str,
    results: tuple[str, ...],
    options: dict[str, Any],
) -> Any:
    if isinstance(dims, str) or len(dims) != 2 or dims[0] == dims[1]:
        raise ValueError(f'dims={dims!r} is not an option; name two dimensions, as in ("i", "j").')
    names = {**_WORDS, "i": dims[0], "j": dims[1], "I": f"{dims[0]}_2", "J": f"{dims[1]}_2"}
    given, core = {"a": _having("a", a, *dims)}, [list(dims)]
    if along:
        b = _vectors(options.pop("b", None), names[along], names["j" if along == "i" else "i"])
        names["k"] = next((x for x in b.dims[::-1] if x not in a.dims), _COLUMN)
        given["b"] = b.expand_dims({_COLUMN: 1}) if names["k"] is _COLUMN else b
        core.append([names[along], names["k"]])
        if (weights := options.pop("weights", None)) is not None:
            weights, _ = _xr.align(_having("weights", weights), b, join="exact")
            given["weights"] = weights.broadcast_like(given["b"])
    elif options.get("b") is not None:
        given["b"] = _having("b", options.pop("b"), *dims)
    _require_free({names[x] for x in "".join(results) if x in "IJmp"}, given)
    for option, value in options.items():
        if isinstance(value, _xr.DataArray):
            raise TypeError(f"{option} is a DataArray, but only one value for all is taken here.")
    made = []

    def on_arrays(*arrays: Any) -> Any:
        made.append(
            function(arrays[0], **dict(zip(list(given)[1:], arrays[1:], strict=True)), **options)
        )
        batch = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
        pairs = zip(made[0] if len(results) > 1 else made, results, strict=True)
        full = [da.broadcast_to(x, batch + x.shape[x.ndim - len(own) :]) for x, own in pairs]
        return tuple(full) if len(full) > 1 else full[0]

    found = _xr.apply_ufunc(
        on_arrays,
        *given.values(),
        input_core_dims=core + core[-1:] * (len(given) - len(core)),
        output_core_dims=[[names[x] for x in result] for result in results],
        dask="allowed",
        keep_attrs=False,
    )
    if len(results) == 1:
        return _finished(found, a, names)
    return type(made[0])(*(_finished(x, a, names) for x in found))


def _having(name: str, value: Any, *dims: Hashable) -> Any:
    if not isinstance(value, _xr.DataArray):
        raise TypeError(
            f"{name} is a {type(value).__name__}, which has no named dimensions; pass a DataArray, "
            "or use the function of the same name in mgsolve itself."
        )
    if missing := [x for x in dims if x not in value.dims]:
        raise ValueError(
            f"{name} has the dimensions {value.dims}, but needs {missing[0]!r}; correct dims=, or "
            f"rename a dimension of {name}."
        )
    return value


def _vectors(b: Any, along: Hashable, result: Hashable) -> Any:
    if result in _having("b", b, along).dims:
        raise ValueError(
            f"b has the dimension {result!r}, along which the result will lie; for several "
            f'vectors, name theirs differently, as in b.rename({{{result!r}: "column"}}).'
        )
    return b.drop_vars([result], errors="ignore")


def _require_free(new: set[Hashable], given: dict[str, Any]) -> None:
    for name, value in given.items():
        for taken in new & {*value.dims, *value.coords}:
            raise ValueError(
                f"{name} has a dimension or a coordinate {taken!r}, which is the name of a new "
                "dimension of the results; rename it first."
            )


def _finished(result: Any, a: Any, names: dict[str, Any]) -> Any:
    """Take the added column away, and give a second copy of a dimension its coordinate."""
    for letter in "IJ":
        if names[letter] in result.dims and (own := names[letter.lower()]) in a.coords:
            result = result.assign_coords({names[letter]: a[own].values})
    return result.isel({_COLUMN: 0}, missing_dims="ignore")


def _lstsq(a: Any, b: Any, **options: Any) -> Any:
    """A residual for each column, also where NumPy gives none."""
    fit = least_squares.lstsq(a, b, **options)
    if a.shape[-2] > a.shape[-1]:
        return fit
    omit = options.get("nan_policy") == "omit"
    return fit._replace(residuals=least_squares.residual_squares(a, b, fit.x, omit))


cholesky = _by_name(factorizations.cholesky, "ij")
cholesky_pivoted = _by_name(factorizations.cholesky_pivoted, "im", "p", "", k=True)
det = _by_name(systems.det, "")
eig = _by_name(eigenvalues.eig, "m", "im")
eigh = _by_name(eigenvalues.eigh, "m", "im")
eigvals = _by_name(eigenvalues.eigvals, "m")
eigvalsh = _by_name(eigenvalues.eigvalsh, "m")
expm = _by_name(matrix_functions.expm, "ij")
inv = _by_name(systems.inv, "ji")
logm = _by_name(matrix_functions.logm, "ij")
lstsq = _by_name(_lstsq, "jk", "k", "", "m", along="i")
matmul = _by_name(products.matmul, "ik", along="j")
matrix_rank = _by_name(least_squares.matrix_rank, "")
pinv = _by_name(least_squares.pinv, "ji")
polar = _by_name(factorizations.polar, "ij", "jJ")
qr = _by_name(factorizations.qr, "im", "mj", mode="reduced")
regress = _by_name(regression.regress, "jk", "jk", "kjJ", "k", "k", "k", along="i")
slogdet = _by_name(systems.slogdet, "", "")
solve = _by_name(systems.solve, "jk", along="i")
solve_triangular = _by_name(systems.solve_triangular, "jk", along="i")
sqrtm = _by_name(matrix_functions.sqrtm, "ij")
svd = _by_name(singular_values.svd, "im", "m", "mj", full_matrices=False)
svd_truncated = _by_name(singular_values.svd_truncated, "im", "m", "mj", "m", k=True)
svdvals = _by_name(singular_values.svdvals, "m")

"""Open a saved factor."""

from typing import Any

from mgsolve.factors.cholesky import Cholesky
from mgsolve.factors.eigh import Eigh
from mgsolve.factors.lu import LU
from mgsolve.factors.qr import QR
from mgsolve.factors.svd import SVD

_CLASSES: dict[str, Any] = {x.__name__: x for x in (Cholesky, LU, QR, Eigh, SVD)}


def load(store: Any, *, errors: str | None = None) -> Any:
    """Open a factor that ``save`` wrote, without factoring again.

    Parameters
    ----------
    store : path, URL or Zarr store
        Every worker must be able to read it.
    errors : {"raise", "nan"}, optional
        By default it is what the saved factor had.

    Returns
    -------
    factor : Cholesky, LU, QR, Eigh or SVD
        It is lazy, and is planned for the workers that there are now, which read its tiles
        themselves. Call ``persist`` to read it only once.

    Raises
    ------
    ValueError
        If the store is foreign, incomplete or of a newer version.
    OSError
        If there is no store, or, when a result is computed, if a chunk is missing or damaged.

    Examples
    --------
    >>> mg.Cholesky([[4, 2], [2, 10]]).save("factor.zarr")
    >>> mg.load("factor.zarr").solve([6, 12]).compute()
    array([1., 1.])
    """
    from mgsolve.stores import zarr_format

    arrays, description = zarr_format.load(store)
    if description.get("class") not in _CLASSES:
        raise ValueError(
            f"{store} holds a factor of the class {description.get('class')!r}, which this mgsolve "
            "does not know; upgrade mgsolve."
        )
    description = description | ({} if errors is None else {"errors": errors})
    return _CLASSES[description["class"]]._restored(arrays, description)

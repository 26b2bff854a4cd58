"""Open a saved factor."""

from typing import Any

from mgsolve.factors.cholesky import Cholesky
from mgsolve.factors.eigh import Eigh
from mgsolve.factors.lu import LU
from mgsolve.factors.qr import QR
from mgsolve.factors.svd import SVD

_CLASSES: dict[str, Any] = {x.__name__: x for x in (Cholesky, LU, QR, Eigh, SVD)}


def load(store: Any, *, errors: str | None = None) -> Any:
    """The factor that ``save`` wrote to ``store``, with its class and its ``info``.

    It is lazy, and is planned for the workers that there are now, which read its tiles themselves.
    Call ``.persist()`` to read it only once. ``errors`` is by default what the factor had.

    A store that is foreign, incomplete or of a newer version raises at once. A missing or damaged
    chunk raises OSError when it is read.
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

"""Take plain arrays out of what holds them: lists, masked arrays, pandas and xarray."""

import sys
from collections.abc import Iterator
from numbers import Number
from typing import Any

import numpy as np

from mgsolve import checks
from mgsolve.backends.protocol import Array, on_gpu


def unwrapped(name: str, value: Any) -> Any:
    """The array within an object of pandas or xarray. Anything else is left as it is."""
    if (xr := sys.modules.get("xarray")) and isinstance(value, xr.DataArray | xr.Variable):
        return value.data
    if pd := sys.modules.get("pandas"):
        if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            return _numbers(value, [(name, value.dtype)])
        if isinstance(value, pd.DataFrame):
            return _numbers(
                value, [(f"Column {x!r} of {name}", t) for x, t in value.dtypes.items()]
            )
    return value


def members(value: Any) -> Iterator[Any]:
    """All but the numbers in nested lists, or ``value`` itself if it is no list."""
    if not isinstance(value, list | tuple):
        yield value
    elif not all(issubclass(kind, Number) for kind in set(map(type, value))):
        for item in value:
            yield from members(item)


def in_memory(name: str, value: Any) -> Array:
    """``value`` as a NumPy or CuPy array, which may share its memory."""
    value = unwrapped(name, value)
    if isinstance(value, list | tuple) and any(True for _ in members(value)):
        return np.stack([in_memory(name, item) for item in value])
    checks.dense(name, value)
    return value if on_gpu(value) else np.asarray(value)


def _numbers(table: Any, columns: list[tuple[str, Any]]) -> np.ndarray:
    """In the dtype that holds all the columns, with NaN for pd.NA."""
    for name, dtype in columns:
        if dtype.kind not in "biufc":
            raise TypeError(
                f"{name} has dtype {dtype}, which is not numeric; leave it out, or convert it "
                "with .astype(float)."
            )
    common = np.result_type(bool, *{getattr(t, "numpy_dtype", t.type) for _, t in columns})
    return table.to_numpy(common if common.kind in "fc" else float, na_value=np.nan)

"""Import CuPy and nvmath only when a GPU is first used."""

import functools
from types import ModuleType

from mgsolve.backends.cuda.runtime import driver


@functools.cache
def load_bindings() -> ModuleType:
    """Import CuPy and nvmath, or say why the GPU cannot be used."""
    driver.require_gpu()
    try:
        from mgsolve.backends.cuda.runtime import bindings
    except ImportError as error:
        cause = str(error).strip()
    else:
        return bindings
    raise driver.missing_package("Importing CuPy and nvmath", cause)

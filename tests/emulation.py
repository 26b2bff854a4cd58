"""Make small products emulated, as only large ones are by default, and count them."""

from contextlib import contextmanager
from unittest import mock

import dask
import numpy as np

from mgsolve.backends import select
from mgsolve.backends.emulation import gain, product


@contextmanager
def emulating(smallest=16):
    """Yields a list that gets the multiplications of each product that is really emulated."""
    done, multiply = [], product._multiply_blocks

    def counted(engine, c, a, b, out, lower):
        done.append(out.size * sum(x.shape[1] for x in a.parts))
        multiply(engine, c, a, b, out, lower)

    with (
        mock.patch.object(gain, "pays", lambda card, dtype, *sides: min(sides[:3]) >= smallest),
        mock.patch.object(product, "_multiply_blocks", counted),
    ):
        yield done


def natively():
    return dask.config.set({"mgsolve.emulation": "off"})


def on_backend(work, *arrays):
    """Call ``work(backend, ...)`` with these arrays on the back end of the test's device."""
    backend = select(dask.config.get("mgsolve.device"))
    return backend.run(lambda: work(backend, *map(backend.adopt, arrays)), wait=True)


def precisely(x):
    return np.asarray(x, np.result_type(x.dtype, np.longdouble))

"""The README's example runs as it stands."""

import re

import dask
import numpy as np

from tests.processes import ROOT


def run(cells):
    names = {"__name__": "__main__"}
    with dask.config.set(scheduler=None):
        for cell in cells:
            exec(cell, names)
    return names


def test_the_readme():
    names = run(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S))
    assert np.isfinite(names["x"]).all()
    assert not names["info"].any()

"""The notebook and the README's example run as they stand."""

import json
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


def test_the_notebook():
    cells = json.loads((ROOT / "notebooks" / "first_steps.ipynb").read_text("utf-8"))["cells"]
    names = run("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert names["residual"] < 1e-10
    assert names["report"].indices == [(1234,)]


def test_the_readme():
    names = run(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S))
    assert np.isfinite(names["x"]).all()
    assert not names["info"].any()

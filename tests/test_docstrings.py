"""Every public name has a full docstring, whose example runs as it stands."""

import doctest
import inspect

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import mgsolve as mg

PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (mg, mg.local, mg.xarray)
    for name in module.__all__
    if callable(value := getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC)
def test_arguments_results_and_failures_are_described(name):
    value, text = PUBLIC[name], inspect.getdoc(PUBLIC[name])
    described = text.partition("\nExamples\n")[0]
    assert "\nReturns\n" in text or "\nAttributes\n" in text
    if inspect.isclass(value) and issubclass(value, Exception):
        return
    assert "\nRaises\n" in text or "\ninfo :" in text or "raises nothing" in text
    for parameter in inspect.signature(value).parameters.values():
        assert parameter.name in described or parameter.kind is parameter.VAR_POSITIONAL
    if inspect.isclass(value):
        assert all(inspect.getdoc(x) for key, x in inspect.getmembers(value) if key[0] != "_")


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.gpu] * ("cupy" in f.__doc__)) for x, f in PUBLIC.items()],
)
def test_the_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, report = {"da": da, "mg": mg, "np": np, "xr": xr}, []
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    with dask.config.set(scheduler=None):
        outcome = doctest.DocTestRunner().run(test, out=report.append)
    assert test.examples
    assert not outcome.failed, "".join(report)

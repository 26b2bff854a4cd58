"""The manual's examples run as they stand, its links lead somewhere, and its figures agree."""

import re

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.processes import ROOT

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def examples(page):
    return re.findall(r"```python\n(.*?)```", PAGES[page], re.S)


def sections(page):
    """The text from each heading to the next, by the heading's anchor."""
    parts = re.findall(r"^#+ ([^\n]*)(.*?)(?=^#+ |\Z)", PAGES[page], re.M | re.S)
    return {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-"): text for h, text in parts}


def run(code):
    names = {"__name__": "__main__"}
    with dask.config.set(scheduler=None):
        exec(code, names)
    return names


def test_the_readme(device):
    (code,) = examples(ROOT / "README.md")
    assert re.search(r"assert .*a @ x", code), "the example checks its residual"
    names = run(code)
    a, stack = dask.compute(names["a"], names["stack"])
    assert_allclose(a @ names["x"], np.ones(3000), atol=1e-8, strict=True)
    # Some of so many random matrices are ill-conditioned, so the residual is relative to y.
    y = names["y"]
    residuals = abs(np.einsum("kij,kj->ki", stack, y) - 1).max(1)
    assert (residuals < 1e-13 * abs(y).max(1)).all()
    assert_array_equal(names["info"], np.zeros(100_000, np.int32), strict=True)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.stem}-{i}", marks=[pytest.mark.gpu] * ("cupy" in code))
        for page in sorted(ROOT.glob("docs/*.md"))
        for i, code in enumerate(examples(page))
    ],
)
def test_the_manual(code, device, tmp_path, monkeypatch):
    assert "assert " in code, "an example says what it expects"
    monkeypatch.chdir(tmp_path)
    run(code)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.is_file(), path
        if anchor:
            assert anchor in sections(target)


def figures(text):
    """The numbers in a text, without those in names such as H100 and in the targets of links."""
    return set(re.findall(r"(?<![\w.])\d+(?:[.,]\d+)*", re.sub(r"\]\(.*?\)", "", text)))


def test_each_figure_in_the_readme_is_in_the_section_that_it_links_to():
    readme, measured = sections(ROOT / "README.md"), sections(ROOT / "docs/performance.md")
    claims = re.split(r"\n(?=[\n|-])", readme["speed"] + readme["limits"])
    claims = [claim for claim in claims if figures(re.sub(r"CUDA \d+", "", claim))]
    assert len(claims) > 10
    for claim in claims:
        (anchor,) = re.findall(r"performance.md#([\w-]+)", claim)
        assert figures(claim) <= figures(measured[anchor]), claim

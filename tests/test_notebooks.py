"""The notebooks run as they stand, and each ends by checking its own results."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.processes import ROOT, environment


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(device, path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    options = {"extra_arguments": ["--HistoryManager.enabled=False"], "timeout": 240}
    client = NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}, **options)
    client.execute(env=environment(DASK_MGSOLVE__DEVICE=device))
    nbformat.write(notebook, tmp_path / path.name)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert any("image/png" in data for data in shown)
    assert any("text/html" in data for data in shown)

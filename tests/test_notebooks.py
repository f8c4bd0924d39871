import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import QUICK, ROOT, command_here

NOTEBOOKS = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.name[0] in "2345"))
    for path in sorted((ROOT / "notebooks").glob("*.ipynb"))
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_the_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("GRAPHMECH_RUN", raising=False)
    if "sweep" in path.stem:
        monkeypatch.setenv("GRAPHMECH_SWEEP", str(tmp_path))
        command_here(
            "-m",
            "data.edge_drop=0.5,0.6",
            *QUICK,
            "analysis.only=[accuracy,reliance,merging]",
            f"out={tmp_path}",
        )
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300).execute()
    assert all(cell.outputs for cell in notebook.cells if cell.cell_type == "code")

"""The teaching notebook runs, and still prints what its committed outputs say.

Run this file as a script to write fresh outputs into the notebook. Then read the notebook again,
because its text quotes them.
"""

import copy
import os
import re
import tempfile
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOK = ROOT / "docs" / "notebook.ipynb"
# Matplotlib logs this on a slow machine that has never drawn a figure.
FONT_NOTICE = "Matplotlib is building the font cache; this may take a moment.\n"


def executed(notebook, folder):
    """A copy of the notebook with new outputs. An error in any cell is raised."""
    # With no folders to search, the only kernel is the running interpreter's own.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(
        copy.deepcopy(notebook), manager, timeout=300, record_timing=False, coalesce_streams=True
    )
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),  # pytest's `pythonpath` does not reach another process
        "IPYTHONDIR": str(folder),  # so that no start-up file of the user's runs
        "JAX_PLATFORMS": "cpu",  # or JAX warns of a GPU that it has no plugin for
    }
    return client.execute(cwd=str(folder), env=environment, cleanup_kc=True)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def written(cell, stream):
    text = "".join(output.text for output in cell.outputs if output.get("name") == stream)
    return text.replace(FONT_NOTICE, "")


def displayed(cell):
    """The values that a cell shows. Fonts differ between machines, so any figure is like any."""
    shown = [output.data for output in cell.outputs if "data" in output]
    return ["a figure" if "image/png" in data else data["text/plain"] for data in shown]


@pytest.fixture
def committed():
    return nbformat.read(NOTEBOOK, as_version=4)


def test_a_fresh_run_gives_the_committed_outputs(committed, tmp_path):
    fresh = executed(committed, tmp_path)
    for old, new in zip(code_cells(committed), code_cells(fresh), strict=True):
        assert written(new, "stderr") == "", old.source
        stale = f"to refresh the outputs, run `python {Path(__file__).relative_to(ROOT)}`"
        assert written(new, "stdout") == written(old, "stdout"), f"{stale}\n{old.source}"
        assert displayed(new) == displayed(old), f"{stale}\n{old.source}"


def test_the_file_is_small_and_holds_one_clean_run(committed):
    nbformat.validate(committed)
    assert NOTEBOOK.stat().st_size < 600_000
    for count, cell in enumerate(code_cells(committed), start=1):
        assert cell.execution_count == count
        assert "execution" not in cell.metadata  # where Jupyter puts its timestamps
        assert all(output.get("name") != "stderr" for output in cell.outputs)


def test_links_resolve(committed):
    text = "\n".join(cell.source for cell in committed.cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert targets
    assert [target for target in targets if not (NOTEBOOK.parent / target).exists()] == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        nbformat.write(executed(nbformat.read(NOTEBOOK, as_version=4), scratch), NOTEBOOK)

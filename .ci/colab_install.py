"""Runs a notebook's real install cell as Colab would: in a kernel that has already imported NumPy and Pillow.

Usage: python colab_install.py SOURCE, in an environment made from colab.txt.
"""

import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

BEFORE = """
import importlib.metadata
import matplotlib.pyplot, numpy, pandas, PIL.Image, psutil

def versions():
    return {name: importlib.metadata.version(name) for name in ("jax", "matplotlib", "numpy", "pillow", "psutil")}

at_start = versions()
assert not list(importlib.metadata.distributions(name="fewshot_jax"))
"""
AFTER = """
assert versions() == at_start, versions()
result = train(load_config("quickstart", {"train.steps": 20, "eval.episodes": 20}), "run")
display(Image("run/plots/curves.png"))
"""


def main(source: Path) -> None:
    notebook = nbformat.read(source / "notebooks" / "compare_network.ipynb", 4)
    settings, install, imports, *_ = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    cells = [BEFORE, settings, f"SOURCE = {str(source)!r}", install, imports, AFTER]
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(new_notebook(cells=list(map(new_code_cell, cells))), kernel_name="python3")
        client.execute(cwd=folder)
    print("The install cell works under Colab's packages.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

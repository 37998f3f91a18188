"""The product as a new user meets it: the wheel, the notebooks and the manual's examples."""

import configparser
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from fewshot_jax.config import Config
from fewshot_jax.config.keys import flatten
from tests.helpers import write_classes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package_files(root):
    files = (file.relative_to(root / "fewshot_jax") for file in root.glob("fewshot_jax/**/*.*"))
    return {file.as_posix() for file in files if file.suffix != ".pyc" and not file.name.startswith(".")}


def test_every_setting_is_in_the_manual():
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert [key for key, _ in flatten(Config().model_dump()) if f"`{key}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_the_wheel_trains_and_predicts_outside_the_checkout(tmp_path):
    pytest.importorskip("build", reason="needs the [dev] extra")
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    run(sys.executable, "-m", "build", "--outdir", tmp_path, source)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl"))
    shutil.rmtree(source)
    # Without site initialisation the editable install is out of reach, and its libraries are not.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "FEWSHOT_JAX_DATA": ""}

    def command(*words):
        return run(sys.executable, "-S", "-m", *words, cwd=tmp_path, env=environment)

    out = command("fewshot_jax.train", "--config", "quickstart")
    assert float(re.search(r"accuracy ([\d.]+)%", out)[1]) > 90 and "runs/quickstart/plots" in out
    write_classes(tmp_path / "support", [2, 2])
    out = command("fewshot_jax.predict", "--model", "omniglot", "--support", "support", "support/class01/0.png")
    assert out.splitlines()[1].startswith("class01")
    assert "accuracy" in json.loads(command("fewshot_jax", "check", "support", "--model", "omniglot", "--json"))
    assert package_files(tmp_path / "site") - package_files(ROOT) == {
        f"presets/{f.name}" for f in ROOT.glob("configs/*.*")
    }
    assert package_files(ROOT) <= package_files(tmp_path / "site")


def test_the_notebooks_share_the_install_cell_that_is_tested_under_colabs_packages():
    notebooks = [json.loads(path.read_bytes())["cells"] for path in ROOT.glob("notebooks/*.ipynb")]
    cells = [text for each in notebooks for cell in each if "SOURCE.startswith" in (text := "".join(cell["source"]))]
    assert len(cells) == len(notebooks) and len(set(cells)) == 1


def test_no_saved_output_names_the_folders_of_the_machine_that_made_it():
    assert [path.name for path in ROOT.glob("notebooks/*.ipynb") if "site-packages" in path.read_text("utf-8")] == []


def test_colab_has_to_upgrade_nothing_but_flax():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    needs = map(Requirement, settings["options"]["install_requires"].strip().splitlines())
    colab = dict(re.findall(r"(.+)==(.+)", (ROOT / ".ci" / "colab.txt").read_text()))
    assert [each.name for each in needs if each.name in colab and colab[each.name] not in each.specifier] == ["flax"]


@pytest.mark.slow
@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_each_notebook_runs_and_shows_pictures(notebook, real_data, tmp_path, monkeypatch):
    nbclient = pytest.importorskip("nbclient", reason="needs the [dev] extra")
    import nbformat

    needs = {"compare_network": "omniglot", "new_method": "omniglot", "cosegmentation": "icoseg"}
    real_data(needs.get(notebook.stem, "fashion_mnist"))
    devices = 8 if notebook.stem == "adaptive_margin" else 1
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", str(devices))
    monkeypatch.setenv("FEWSHOT_JAX_SMALL", "1")
    executed = nbclient.NotebookClient(nbformat.read(notebook, 4), resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert f"on {devices} of {devices} cpu devices" in str(outputs)


def examples(page):
    """Blocks fenced as `bash` or `python`. Those fenced as `sh` install things or run for long."""
    return re.findall(r"```(bash|python)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_manuals_examples_run(page, real_data, tmp_path):
    real_data("omniglot")
    write_classes(tmp_path / "examples", [3, 3])
    write_classes(tmp_path / "labelled", [2, 2], first_variant=10)
    write_classes(tmp_path / "photos", [6] * 15)
    shutil.copytree(tmp_path / "labelled" / "class00", tmp_path / "new")
    environment = os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
    for language, interpreter in (("bash", ["bash", "-ec"]), ("python", [sys.executable, "-c"])):
        if code := "".join(code for kind, code in examples(page) if kind == language):
            run(*interpreter, code, cwd=tmp_path, env=environment)


@pytest.mark.slow
def test_the_accelerator_check_runs_on_a_cpu():
    pytest.importorskip("torch", reason="needs PyTorch")
    words = [sys.executable, "-m", "benchmarks.accelerator", "--small", "--minutes", "inf"]  # However slow the host.
    out = subprocess.check_output(words, cwd=ROOT, text=True)
    assert out.count("| agrees |") == 4 and out.count("×** |") >= 5

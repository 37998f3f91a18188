import csv
import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from fewshot_jax import FewShotClassifier
from fewshot_jax.cli import check, edit, predict, suggest
from fewshot_jax.storage.models import StoredModel
from tests.helpers import pattern, snapshot, write_classes


@pytest.fixture
def run(tiny_dinov2, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds support/ and queries/."""
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "support", [3, 2, 1])
    write_classes(tmp_path / "queries", [2, 2, 2, 1], first_variant=10)

    def run(*arguments, status=0, command=predict):
        fit = ["--model", str(tiny_dinov2), "--size", "56", *([] if command is check else ["--support", "support"])]
        is_loaded = "--classifier" in arguments or arguments[:1] == ("saved",)
        actual = command.main([*([] if is_loaded else fit), *map(str, arguments)])
        out, run.err = capsys.readouterr()
        assert actual == status, run.err
        return run.err if status == 2 else out

    return run


def test_the_three_forms_agree(run):
    lines = [json.loads(line) for line in run("--json", "queries").splitlines()]
    assert list(lines[0]) == ["path", "label", "score", "known"]
    assert [line["label"] for line in lines[:6]] == [line["path"].split("/")[1] for line in lines[:6]]
    rows = list(csv.DictReader(io.StringIO(run("--csv", "queries"))))
    table = [line.split() for line in run("queries").splitlines()[1:]]
    assert (
        [(a["path"], a["label"]) for a in lines]
        == [(b["path"], b["label"]) for b in rows]
        == [(c[3], c[0]) for c in table]
    )


def test_a_saved_classifier_answers_alike_takes_more_classes_and_draws_its_sheet(run, tmp_path):
    assert run("--json", "--save", "saved", "queries") == run("--classifier", "saved", "--json", "queries")
    write_classes(tmp_path / "more", [2], first_label=3)
    assert "class03  " in run("--classifier", "saved", "--support", "more", "--sheet", "sheet.png", "queries/class03")
    assert Image.open("sheet.png").width > 300


def test_an_added_example_is_known_by_its_content(run, tmp_path):
    run("--save", "saved")
    write_classes(tmp_path / "more", [1], first_variant=20)
    Image.open("support/class00/0.png").save("more/class00/renamed.bmp")
    for copies in (1, 2):
        run("--classifier", "saved", "--support", "more", "--save", "saved")
        assert f"Passing over {copies} " in run.err and len(FewShotClassifier.load("saved").labels_) == 7
    (tmp_path / "more/class00").rename(tmp_path / "more/other")
    assert "two labels" in run("--classifier", "saved", "--support", "more", "--save", "saved", status=2)


def test_two_commands_that_add_to_one_classifier_both_count(run, tmp_path):
    run("--save", "saved")
    folders = [str(write_classes(tmp_path / f"more{label}", [2], first_label=label)) for label in (3, 4)]
    commands = [["--classifier", "saved", "--support", folder, "--save", "saved"] for folder in folders]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(predict.main, commands)) == [0, 0]
    assert len(FewShotClassifier.load("saved").classes_) == 5


def test_a_saved_classifier_finds_moved_weights(run, tiny_dinov2, tmp_path):
    shutil.copytree(tiny_dinov2, "weights")
    before = run("--model", "weights", "--save", "saved", "queries")
    Path("weights").rename("moved")
    assert "weights" in run("--classifier", "saved", "queries", status=2)
    assert run("--classifier", "saved", "--model", "moved", "--save", "saved", "queries") == before
    assert run("--classifier", "saved", "queries") == before


def test_the_head_and_the_threshold_apply_to_new_and_saved_classifiers_alike(run):
    default = run("--json", "--save", "saved", "queries")
    assert run.err == f"{FewShotClassifier.load('saved').estimate()}\n"
    fresh = run("--json", "--head", "ridge", "--threshold", "50%", "queries")
    assert (
        default != fresh == run("--classifier", "saved", "--json", "--head", "ridge", "--threshold", "0.5", "queries")
    )


def test_a_csv_file_serves_as_a_folder_of_classes(run):
    for name in ("support", "queries"):
        rows = [f"{file},{file.parent.name}\n" for file in sorted(Path(name).glob("*/*"))]
        Path(f"{name}.csv").write_text("".join(["path,label\n", *rows]))
    assert run("--support", "support.csv", "--report", "queries.csv") == run("--report", "queries")


def test_running_again_passes_over_its_own_outputs_among_the_queries(run, tmp_path):
    outputs = ["--sort", "queries/sorted", "--sheet", "queries/sheet.png", "--page", "queries/page.html"]
    first, files = run("queries", *outputs), snapshot(tmp_path)
    assert len(list(tmp_path.glob("queries/sorted/*/*.png"))) == 7
    assert run("queries", *outputs) == first and snapshot(tmp_path) == files


@pytest.mark.parametrize(
    ("option", "name", "in_the_way"),
    [("--save", "x", "x"), ("--export", "x", "x.json"), ("--page", "x.html", "x.html"), ("--sheet", "x.png", "x.png")],
)
def test_a_file_of_the_users_is_replaced_only_when_asked(run, tmp_path, option, name, in_the_way):
    Path(in_the_way).write_text("mine")
    before = snapshot(tmp_path)
    assert "--overwrite" in run("queries", option, name, status=2) and snapshot(tmp_path) == before
    run("queries", option, name, "--overwrite")
    assert Path(in_the_way).read_bytes() != b"mine"


def test_no_output_replaces_the_model_or_the_classifier_that_is_read(run, tiny_dinov2, tmp_path):
    run("--save", "saved")
    shutil.copytree(tiny_dinov2, "weights")
    before = snapshot(tmp_path)
    assert "one of the inputs" in run("--classifier", "saved", "--export", "saved", "--overwrite", status=2)
    assert "one of the inputs" in run(
        "--model", "weights", "--save", "weights/model.safetensors", "--overwrite", status=2
    )
    assert snapshot(tmp_path) == before


def test_the_report_counts_by_class_name(run, tmp_path):
    (tmp_path / "queries/class01/10.png").rename(tmp_path / "queries/class00/misfiled.png")
    report = json.loads(run("--report", "queries", "--json"))
    assert report["confusion"]["class00"] == {"class00": 2, "class01": 1}
    assert [each["accuracy"] for each in report["classes"].values()] == [pytest.approx(2 / 3), 1, 1, None]
    assert "83.3%" in run("--report", "queries") and "class00,3,0.66" in run("--report", "queries", "--csv")


def test_the_report_counts_a_copy_once_and_no_example(run):
    before = json.loads(run("--report", "queries", "--json"))
    assert (before["accuracy"], before["low"]) == (1, pytest.approx(6 / (6 + 1.96**2), abs=1e-4))  # Wilson's bound.
    Image.open("queries/class00/10.png").save("queries/class00/again.tiff")
    Image.open("support/class01/0.png").save("queries/class01/example.bmp")
    assert json.loads(run("--report", "queries", "--json")) == before
    assert "again.tiff" in run.err and "example.bmp" in run.err


def test_the_report_leaves_out_what_the_model_was_trained_on(run, tiny_run, shapes):
    shutil.copytree(shapes, "all", ignore=shutil.ignore_patterns("[!5].png"))
    report = json.loads(run("--model", tiny_run, "--size", 16, "--report", "all", "--json"))
    trained_on = StoredModel.load(tiny_run / "model.safetensors").trained_on.names
    assert trained_on and set(report["classes"]) == {folder.name for folder in shapes.iterdir()} - set(trained_on)


def test_check_finds_a_misfiled_example_and_edit_mends_it(run, tmp_path):
    write_classes(tmp_path / "support", [5, 5, 5])
    Image.fromarray(pattern(1, 30)).save("support/class00/stray.png")
    found = json.loads(run("support", "--json", "--page", "check.html", command=check))
    assert found["low"] < found["accuracy"] < found["high"] and Path("check.html").exists()
    assert found["suspects"][0] == "support/class00/stray.png" and found["doubts"][0]["resembles"] == "class01"
    run("--save", "saved")
    assert "stray.png looks like class01" in run("saved", command=check)
    run("saved", "--relabel", found["suspects"][0], "class01", command=edit)
    assert json.loads(run("saved", "--json", command=check))["suspects"] == []


def test_edit_takes_numbers_from_its_listing_and_needs_no_image(run, tmp_path):
    run("--save", "saved")
    shutil.rmtree("support")
    before = [line.split("\t") for line in run("saved", command=edit).splitlines()]
    changes = ["--remove", 0, "--relabel", 1, "new", "--rename", "class01", "class02", "--remove-class", "class02"]
    run("saved", *changes, "--save", "other", command=edit)
    edited = FewShotClassifier.load("other")
    assert edited.labels_ == ["new", "class00", "class02", "class02"]
    assert edited.paths_ == [path for _, _, path in before[1:5]]
    assert "absent" in run("saved", "--remove-class", "absent", command=edit, status=2)
    assert len(FewShotClassifier.load("saved").labels_) == 6


def test_suggest_reaches_the_class_that_has_no_example_and_its_csv_can_be_fed_back(run):
    Path("queries/broken.png").write_text("x")
    Path("next.csv").write_text(run("queries", "support", "--count", 3, "--csv", command=suggest, status=1))
    paths = [row["path"] for row in csv.DictReader(Path("next.csv").read_text().splitlines())]
    assert len(set(paths)) == 3 and "queries/class03/10.png" in paths
    assert all(path.startswith("queries") for path in paths)
    run("--save", "saved")
    run("--classifier", "saved", "--support", "next.csv", "--save", "saved")
    assert len(FewShotClassifier.load("saved").labels_) == 9


def test_asking_for_help_imports_no_large_library():
    program = "import sys; from fewshot_jax.cli import check, edit, predict, suggest; print(*sys.modules)"
    assert not {"jax", "numpy", "PIL"} & set(
        subprocess.check_output([sys.executable, "-c", program], text=True).split()
    )


def test_a_broken_query_is_reported_and_the_rest_are_classified(run, tmp_path):
    (tmp_path / "queries/class00/0 broken.jpg").write_text("x")
    assert len(run("--json", "queries", "absent.png", status=1).splitlines()) == 7


def test_names_stay_text_in_spreadsheets_and_terminals(run, tmp_path):
    (tmp_path / "support/class00").rename(tmp_path / "support/=SUM(1,2)\x1b[31m")
    assert '"\'=SUM(1,2)\\x1b[31m"' in run("--csv", "queries")
    assert "\x1b" not in run("queries")


def split_in_two(folder):
    shutil.copytree(folder / "support", folder / "data/train")
    shutil.copytree(folder / "queries", folder / "data/val")


@pytest.mark.parametrize(
    ("prepare", "arguments", "message"),
    [
        (lambda folder: (folder / "support/class00/bad.png").write_text("x"), ["queries"], "bad.png is not an image"),
        (lambda folder: (folder / "support/empty").mkdir(), ["queries"], "support/empty holds no images"),
        (lambda folder: (folder / "none").mkdir(), ["none"], "none holds no images"),
        (None, ["queries", "--sheet", "queries/class00/10.png"], "would be overwritten"),
        (None, ["queries", "--save", "support"], "cannot be written"),
        (None, ["--report", "support"], "is one of the examples"),
        (None, ["queries", "--size", "100"], "multiple of 14"),
        (None, ["queries", "--model", "dinov2-smal"], "The nearest is dinov2-small"),
        (None, ["--classifier", "support/class00/0.png", "queries"], "cannot be read as a saved classifier"),
        (None, ["queries", "--sort", "support/sorted"], "guesses among the labelled images"),
        (None, ["queries", "--sort", "support/class00/0.png"], "cannot be written"),
        (None, ["queries", "--page", "page.pdf"], "must end in .html"),
        (None, ["--export", "x", "--int8"], "Only an ONNX file"),
        (None, ["--save", "x", "--export", "x"], "written twice"),
        (None, ["queries", "--class", "unicorn"], "unicorn"),
        (None, ["queries", "--head", "rigde"], "ridge"),
        (split_in_two, ["queries", "--support", "data"], "data/train"),
        (None, [], "nothing to do"),
    ],
)
def test_a_mistake_is_named(run, tmp_path, prepare, arguments, message):
    if prepare:
        prepare(tmp_path)
    assert message in run(*arguments, status=2)

import csv
import io
import json

import pytest
from PIL import Image

from fewshot_jax.cli import predict
from tests.helpers import write_classes


@pytest.fixture
def run(tiny_dinov2, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds support/ and queries/."""
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "support", [3, 2, 1])
    write_classes(tmp_path / "queries", [2, 2, 2, 1], first_variant=10)

    def run(*arguments, status=0):
        model = (
            [] if "--classifier" in arguments else ["--support", "support", "--model", str(tiny_dinov2), "--size", "56"]
        )
        actual = predict.main([*model, *arguments])
        out, err = capsys.readouterr()
        assert actual == status, err
        return err if status == 2 else out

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
    assert "already an example" in run("--classifier", "saved", "--support", "support", "queries", status=2)


def test_the_report_counts_by_class_name(run, tmp_path):
    (tmp_path / "queries/class01/10.png").rename(tmp_path / "queries/class00/misfiled.png")
    report = json.loads(run("--report", "queries", "--json"))
    assert report["confusion"]["class00"] == {"class00": 2, "class01": 1}
    assert [each["accuracy"] for each in report["classes"].values()] == [pytest.approx(2 / 3), 1, 1, None]
    assert "83.3%" in run("--report", "queries") and "class00,3,0.66" in run("--report", "queries", "--csv")


def test_a_broken_query_is_reported_and_the_rest_are_classified(run, tmp_path):
    (tmp_path / "queries/class00/0 broken.jpg").write_text("x")
    assert len(run("--json", "queries", "absent.png", status=1).splitlines()) == 7


def test_names_stay_text_in_spreadsheets_and_terminals(run, tmp_path):
    (tmp_path / "support/class00").rename(tmp_path / "support/=SUM(1,2)\x1b[31m")
    assert '"\'=SUM(1,2)\\x1b[31m"' in run("--csv", "queries")
    assert "\x1b" not in run("queries")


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
        (None, [], "nothing to do"),
    ],
)
def test_a_mistake_is_named(run, tmp_path, prepare, arguments, message):
    if prepare:
        prepare(tmp_path)
    assert message in run(*arguments, status=2)

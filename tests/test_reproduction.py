import json

import numpy as np
import pytest
from fewshot_jax.presets import preset_paths
from PIL import Image

from fewshot_jax import __main__ as commands
from fewshot_jax.cli import reproduce
from fewshot_jax.config import load_config
from fewshot_jax.evaluation.shifts import shift
from fewshot_jax.inference.studies import Study, draw_pictures
from fewshot_jax.reproduction import running, tables
from fewshot_jax.reproduction.markdown import Estimate, to_markdown, within_noise
from fewshot_jax.reproduction.tables import Cell, Run, Table
from fewshot_jax.training import train
from tests.helpers import config_file, tiny_config


@pytest.mark.parametrize("transductive", [False, True])
def test_every_table_is_documented_and_a_runs_name_means_one_valid_config(transductive):
    runs = {}
    for name, table in tables.all_tables(transductive).items():
        assert f"  {name} " in reproduce.__doc__
        for cells in table.rows.values():
            assert len(cells) == len(table.columns)
            assert all(runs.setdefault(run.name, run) == run for cell in cells for run in cell.runs)
    assert len({load_config(run.preset, run.overrides) for run in runs.values()}) == len(runs)


def test_a_table_is_shortened_skips_finished_runs_and_says_what_was_not_run(shapes, tmp_path, monkeypatch, capsys):
    preset = str(config_file(tmp_path, tiny_config(shapes)))
    first, second = [Run("first", preset)], [Run("second", preset, {"loss.compare": "huber"})]
    rows = {"One": [Cell(first, published=0.985), Cell(first, direction="up")], "Two": [Cell(second)] * 2}
    monkeypatch.setattr(tables, "all_tables", lambda *_: {"tiny": Table("Tiny", ["still", "up"], rows)})
    arguments = ["tiny", "--steps", "20", "--only", "first", "--seeds", "2", "--workdir", str(tmp_path)]
    assert reproduce.main(arguments) == 0
    text = capsys.readouterr().out
    assert "(98.5) |" in text and "| 20 | 2 | 20 episodes | inductive |" in text and "| Two | not run |" in text
    assert (tmp_path / "steps-20" / "tiny.md").read_text().startswith(text)

    for name in ("train", "shifted_accuracy"):
        monkeypatch.setattr(running, name, lambda *_: pytest.fail("Finished work was done again."))
    assert reproduce.main(arguments) == 0 and capsys.readouterr().out == text


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("name", tables.all_tables())
def test_every_table_is_written_and_marks_equal_rows_as_noise(name, seeds):
    table = tables.all_tables()[name]
    conditions = {"episode_ci95": 0.01, "episodes": 600, "steps": 10, "protocol": "inductive"}

    def results(cell):
        return [[conditions | {cell.key: 0.9 + seed / 100} for _ in cell.runs] for seed in range(seeds)]

    text = to_markdown(table, {label: list(map(results, cells)) for label, cells in table.rows.items()})
    marked = [line.split(" | ")[0].removeprefix("| ") for line in text.splitlines() if line[:1] == "|" and "≈" in line]
    has_noise = seeds > 1 or name.startswith(("omniglot", "both"))  # One seed has an interval only for accuracy.
    assert marked == list(table.controls) * has_noise and "not run" not in text


def test_noise_is_judged_over_seeds_or_else_over_episodes():
    assert within_noise(Estimate(0.90, 0.01, 3), Estimate(0.92, 0.01, 3))
    assert not within_noise(Estimate(0.90, 0.01, 3), Estimate(0.93, 0.01, 3))
    assert within_noise(Estimate(0.90, 0.01, 1), Estimate(0.913, 0.01, 1))
    assert not within_noise(Estimate(0.90, 0.01, 1), Estimate(0.92, 0.01, 1))


@pytest.mark.parametrize(
    ("direction", "place"), [("left", (3, 1)), ("right", (3, 5)), ("up", (1, 3)), ("down", (5, 3))]
)
def test_a_shift_moves_the_ink_that_way(direction, place):
    image = np.full((1, 7, 7, 1), 255)
    image[0, 3, 3] = 0
    assert np.argwhere(shift(image, direction, 2)[0, ..., 0] < 255).tolist() == [list(place)]


def test_shifts_cost_consistency_and_the_pictures_are_drawn(tiny_run, tmp_path):
    curve = Study(tiny_run).shift_curve()
    assert curve["pixels"] == [0, 1, 2, 3, 4] and curve["consistency"][4] < 1
    assert curve["accuracy"][0] == pytest.approx(json.loads((tiny_run / "result.json").read_text())["accuracy"])
    assert commands.main(["pictures", str(tiny_run), "eval.episodes=20", "--out", str(tmp_path)]) == 0
    assert all(Image.open(tmp_path / f"{name}.png").width > 200 for name in ("episode", "heat_maps", "shifts"))


@pytest.mark.slow
def test_models_that_read_images_differently_are_drawn_together(tiny_run, shapes, tmp_path):
    train(tiny_config(shapes, {"data.size": 20, "data.crop_to_ink": True, "train.steps": 1}), tmp_path / "other")
    first, other = Study(tiny_run), Study(tmp_path / "other")
    seen = other.view_of(first.images, first.config.data)
    assert {image.tobytes() for image in seen} == {image.tobytes() for image in other.images}
    assert all(path.exists() for path in draw_pictures({"first": tiny_run, "other": tmp_path / "other"}, tmp_path))


def test_the_list_has_a_line_for_each_preset_and_ready_model(capsys):
    assert commands.main(["list"]) == 0
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines()} > {*preset_paths(), "omniglot", "coseg"}

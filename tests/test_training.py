import errno
import json
import os
import shutil
import signal
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from filelock import FileLock
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fewshot_jax.cli import train as train_command
from fewshot_jax.config import Config, load_config, updated
from fewshot_jax.config.schema import TrainConfig
from fewshot_jax.errors import Interrupted, TrainingError, UserError
from fewshot_jax.inference.testing import evaluate
from fewshot_jax.objectives.compare import CompareObjective
from fewshot_jax.training import train
from fewshot_jax.training.optimizers import build_optimizer
from fewshot_jax.training.records import Records
from tests.helpers import config_file, read_log, snapshot, tiny_config, weights

TRIPLET = {"method": "triplet", "model.encoder": "conv3", "model.embedding": 8, "train.learning_rate": 0.003}


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def test_a_run_learns_and_leaves_its_files(tiny_run, shapes, many_new_classes):
    result, log = json.loads((tiny_run / "result.json").read_text()), read_log(tiny_run)
    assert result["protocol"] == "inductive" and 0 < result["episode_ci95"] <= result["ci95"]
    steady = evaluate(tiny_run, many_new_classes)
    assert steady.accuracy > 0.6 and steady.ci95 < 0.2 and log[-1]["accuracy"] > 0.6  # Chance is a third.
    assert [line["step"] for line in log] == [1, 10, 20, 30, 40, 50, 60]
    assert log[-1]["loss"] < 0.7 * log[0]["loss"] and log[-1]["seconds"] > log[0]["seconds"]
    assert [line["step"] for line in read_log(tiny_run, "validation.jsonl")] == [0, 30, 60]
    assert load_config(tiny_run / "config.yaml") == tiny_config(shapes)
    assert (tiny_run / "plots" / "curves.png").stat().st_size


def test_tensorboard_shows_each_step_once_after_steps_are_taken_again(run, shapes, monkeypatch):
    monkeypatch.setattr("tensorboard.compat.notf", True, raising=False)  # Its switch for leaving TensorFlow alone.
    for each in ("result.json", "model.safetensors"):
        (run / each).unlink()
    shutil.rmtree(run / "checkpoints" / "60")
    train(tiny_config(shapes), run)
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    assert len(list((run / "tensorboard").iterdir())) == 2
    for tag, file in (("train/loss", "metrics.jsonl"), ("validation/accuracy", "validation.jsonl")):
        expected = [(line["step"], line[Path(tag).name]) for line in read_log(run, file)]
        np.testing.assert_allclose([(each.step, each.value) for each in board.Scalars(tag)], expected, rtol=1e-6)


def test_raising_the_steps_extends_a_run_to_the_same_weights(tiny_run, shapes, tmp_path):
    train(tiny_config(shapes, {"train.steps": 27}), tmp_path)
    train(tiny_config(shapes), tmp_path)
    chex.assert_trees_all_equal(weights(tmp_path), weights(tiny_run))


@pytest.mark.slow
def test_streaming_gives_the_same_run(tiny_run, shapes, tmp_path):
    train(tiny_config(shapes, {"data.stream": True}), tmp_path)
    chex.assert_trees_all_close(weights(tmp_path), weights(tiny_run), atol=1e-5)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_run_resumes(tiny_run, shapes, tmp_path, monkeypatch, number):
    log, handler = Records.log, signal.getsignal(number)

    def log_and_signal(self, file, step, figures):
        log(self, file, step, figures)
        if step == 1:
            signal.raise_signal(number)

    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="saved at step") as stop:
        patch.setattr(Records, "log", log_and_signal)
        train(tiny_config(shapes), tmp_path)
    assert stop.value.signal_number == number and signal.getsignal(number) == handler
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1
    train(tiny_config(shapes), tmp_path)
    chex.assert_trees_all_equal(weights(tmp_path), weights(tiny_run))


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(run, shapes, monkeypatch):
    before, last_good = snapshot(run / "checkpoints"), weights(run)
    monkeypatch.setattr(CompareObjective, "episode_loss", lambda self, logits, *_: logits.sum() * jnp.nan)
    with pytest.raises(TrainingError, match="non-finite at step 61"):
        train(tiny_config(shapes, {"train.steps": 100}), run)
    assert snapshot(run / "checkpoints") == before
    chex.assert_trees_all_equal(weights(run), last_good)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"seed": 1}, "holds a run with seed=0, not 1"), ({"train.steps": 30}, "has reached step 60")],
)
def test_another_configs_folder_is_refused_untouched(run, shapes, overrides, message):
    before = snapshot(run)
    with pytest.raises(UserError, match=message):
        train(tiny_config(shapes, overrides), run)
    assert snapshot(run) == before


def test_a_live_runs_folder_is_refused_untouched(run, shapes):
    with FileLock(run / ".lock"):
        before = snapshot(run)
        with pytest.raises(UserError, match=r"in use.*delete .*\.lock"):
            train(tiny_config(shapes), run)
        assert snapshot(run) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(data="other"), "has changed"),
        (lambda record: record.update(format=99), "format 99"),
        (lambda record: record["config"]["train"].update(schedule="cosine", steps=50), "depends on its length"),
    ],
)
def test_other_data_a_newer_format_and_a_longer_schedule_are_refused(run, shapes, change, message):
    record = json.loads((run / "run.json").read_text())
    change(record)
    (run / "run.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=message):
        train(tiny_config(shapes, {"train.schedule": record["config"]["train"]["schedule"]}), run)


def test_a_users_own_files_are_not_overwritten(shapes, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"config\.yaml would be overwritten"):
        train(tiny_config(shapes), tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["config.yaml"]


def test_a_damaged_newest_checkpoint_is_set_aside_and_the_run_goes_on(tiny_run, run, shapes, capsys):
    largest = max((each for each in (run / "checkpoints" / "60").rglob("d/*")), key=lambda each: each.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 0xFF
    largest.write_bytes(content)
    train(tiny_config(shapes), run)
    assert "checkpoint of step 60 is damaged" in capsys.readouterr().err
    assert len(list(run.glob("damaged-checkpoint-60-*"))) == 1
    chex.assert_trees_all_equal(weights(run), weights(tiny_run))
    assert [line["step"] for line in read_log(run)] == [1, 10, 20, 30, 40, 50, 60]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_gets_a_message_and_loses_nothing(run, shapes, tmp_path, monkeypatch, capsys, number):
    def fail(_):
        raise OSError(number, os.strerror(number))

    before = snapshot(run)
    monkeypatch.setattr(os, "fsync", fail)
    arguments = ["--config", str(config_file(tmp_path, tiny_config(shapes))), "--workdir", str(run), "train.steps=99"]
    assert train_command.main(arguments) == 2
    assert os.strerror(number) in capsys.readouterr().err
    assert snapshot(run) == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stepz=3", "The nearest is train.steps"),
        ("episode.shots=0", "episode.shots cannot be 0"),
        ("data.source=omniglott", "The nearest is omniglot"),
        ("method=protonet", "The nearest is prototype"),
        ("model.encoder=conv", "The nearest is conv"),
        ("episode.ways=8", "8-way episodes need 8 classes, but the training split has 4"),
        ("data.test_classes=2", "but the test split has 2"),
        ("episode.queries=6", "' has 6 images in the training split"),
    ],
)
def test_a_mistake_gets_one_message_before_anything_is_written(shapes, tmp_path, capsys, override, message):
    file = config_file(tmp_path, tiny_config(shapes))
    assert train_command.main(["--config", str(file), "--workdir", str(tmp_path / "run"), override]) == 2
    out, err = capsys.readouterr()
    assert not out and message in err and err.count("\n") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_adaptive_margin_moves_with_its_kl_term_and_resumes_exactly(shapes, tmp_path):
    result = train(tiny_config(shapes, TRIPLET), tmp_path / "whole")
    first, *later = read_log(tmp_path / "whole")
    assert first["kl"] == 0 and all(line["kl"] > 0 and line["kl_margin_share"] > 0 for line in later)
    assert later[-1]["loss"] < 0.7 * first["loss"] and result["auc"] > 0.8
    assert {each.stem for each in (tmp_path / "whole" / "plots").iterdir()} == {
        "curves",
        "roc",
        "queries",
        "class_distances",
    }

    train(tiny_config(shapes, TRIPLET | {"train.steps": 25}), tmp_path / "parts")
    train(tiny_config(shapes, TRIPLET), tmp_path / "parts")
    chex.assert_trees_all_equal(weights(tmp_path / "parts"), weights(tmp_path / "whole"))
    assert np.ptp(weights(tmp_path / "parts")["margin"]["norms"]) > 0


@pytest.mark.slow
def test_a_prototypical_network_learns_with_muon(shapes, tmp_path):
    settings = {"method": "prototype", "model.width": 8, "model.attention": False, "model.pooling": "plain"}
    settings |= {"data.source": shapes, "data.size": 16, "episode": {"ways": 3, "shots": 1, "queries": 2}}
    settings |= {"train.optimizer": "muon", "train.learning_rate": 0.01, "train.steps": 60, "train.log_every": 30}
    result = train(updated(Config(), settings | {"data.train_on_validation": True, "eval.episodes": 20}), tmp_path)
    first, *_, last = read_log(tmp_path)
    assert last["loss"] < 0.5 * first["loss"] and result.accuracy > 0.7


def test_muon_gives_a_kernel_an_orthogonal_step():
    gradient = np.random.default_rng(0).normal(size=(3, 3, 2, 4)).astype(np.float32) * np.float32([1, 3, 9, 27])
    optimizer = build_optimizer(TrainConfig(optimizer="muon", learning_rate=1))
    step = jax.jit(lambda kernel: optimizer.update(kernel, optimizer.init(kernel), kernel)[0])({"kernel": gradient})
    left, _, right = np.linalg.svd(gradient.reshape(18, 4), full_matrices=False)
    scale = 0.2 * 18**0.5  # Five Newton-Schulz iterations bring singular values only within about 0.3 of 1.
    assert np.linalg.norm(step["kernel"].reshape(18, 4) / scale + left @ right, 2) < 0.35


@pytest.mark.slow
def test_a_collapsed_embedding_stops_the_run(tmp_path):
    folder = tmp_path / "same"
    for label in range(20):
        (folder / f"class{label}").mkdir(parents=True)
        for variant in range(6 + label):  # Unequal counts keep the classes distinct.
            image = Image.new("L", (128, 128), 100)
            image.putpixel((label, variant), 101)  # The difference is lost when the image is made smaller.
            image.save(folder / f"class{label}" / f"{variant}.png")
    with pytest.raises(TrainingError, match="embedding has collapsed"):
        train(tiny_config(folder, TRIPLET), tmp_path / "run")


@pytest.mark.parametrize("method", ["compare", "triplet"])
@pytest.mark.slow
def test_a_head_trains_on_a_frozen_backbones_features(shapes, tiny_dinov2, tmp_path, method):
    settings = {"method": method, "model.encoder": str(tiny_dinov2), "data.size": 56, "data.channels": 3}
    train(
        tiny_config(
            shapes, settings | {"train.steps": 300, "train.learning_rate": 0.005, "train.checkpoint_every": 300}
        ),
        tmp_path,
    )
    losses = [line["loss"] for line in read_log(tmp_path)]
    assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[1:3])

"""A run's folder after files were deleted, damaged or moved."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from fewshot_jax.config import load_config, updated
from fewshot_jax.errors import UserError
from fewshot_jax.storage.models import StoredModel
from fewshot_jax.training import hosts, run_folder, train
from fewshot_jax.training.checkpoints import Checkpoints
from fewshot_jax.training.records import Records, read_lines
from fewshot_jax.training.run import settled
from fewshot_jax.training.step import TrainState
from tests.helpers import read_log, snapshot, tiny_config, weights, write_tiny_dinov2


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def state(step, size=3):
    return TrainState(np.array(step, np.int32), np.array(0, np.uint32), {"params": np.full(size, float(step))}, ())


@pytest.fixture
def saved(tmp_path):
    """Checkpoints of steps 1 and 2."""
    with closing(Checkpoints(tmp_path / "checkpoints")) as checkpoints:
        for step in (1, 2):
            checkpoints.save(state(step), 0)
    return tmp_path / "checkpoints"


def restored_step(folder, size=3):
    with closing(Checkpoints(folder)) as checkpoints:
        return checkpoints.restore(state(0, size))[0].step


def test_a_finished_run_without_checkpoints_gives_its_result_and_keeps_its_model(run, shapes):
    shutil.rmtree(run / "checkpoints")
    (run / "plots" / "curves.png").write_bytes(b"the user's")
    kept = {name: (run / name).read_bytes() for name in ("model.safetensors", "metrics.jsonl", "plots/curves.png")}
    expected = json.loads((run / "result.json").read_bytes())
    assert dict(train(tiny_config(shapes), run)) == expected
    assert {name: (run / name).read_bytes() for name in kept} == kept


@pytest.mark.parametrize(("steps", "message"), [(2, "has reached step 60"), (61, "cannot be trained further")])
def test_a_run_without_checkpoints_does_not_start_again_over_its_model(run, shapes, steps, message):
    shutil.rmtree(run / "checkpoints")
    before = snapshot(run)
    with pytest.raises(UserError, match=message):
        train(tiny_config(shapes, {"train.steps": steps}), run)
    assert snapshot(run) == before


def test_a_model_is_not_replaced_by_that_of_an_earlier_step(run):
    model, before = StoredModel.load(run / "model.safetensors"), (run / "model.safetensors").read_bytes()
    shutil.rmtree(run / "checkpoints")

    def as_model(state):
        return StoredModel(model.config, model.variables, model.trained_on, int(state.step))

    with closing(Records(run, updated(model.config, {"train.steps": 70}), state(0), as_model)) as records:
        records.save(state(59), 0)
        assert (run / "model.safetensors").read_bytes() == before and (run / "result.json").exists()
        records.save(state(61), 0)
        assert run_folder.read_model(run).steps == 61 and not (run / "result.json").exists()


def test_a_run_resumes_with_moved_data_a_damaged_log_and_a_damaged_model(tiny_run, run, shapes, tmp_path):
    moved = shutil.copytree(shapes, tmp_path / "moved")
    lines = (run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (run / "metrics.jsonl").write_bytes(b"".join([lines[0], b"\0\xff{\n", *lines[2:]]))
    (run / "model.safetensors").write_bytes(b"half a file")
    train(load_config(run / "config.yaml", {"data.source": moved}), run)
    assert [line["step"] for line in read_log(run)] == [1, 20, 30, 40, 50, 60]
    assert StoredModel.load(run / "model.safetensors").config.data.source == str(moved)
    chex.assert_trees_all_equal(weights(run), weights(tiny_run))
    assert [file.read_bytes() for file in run.glob("damaged-model-*")] == [b"half a file"]


def test_only_whole_lines_of_a_log_are_read(tmp_path):
    (tmp_path / "log").write_bytes(b'{"step": 1}\n7\n{"loss": 1}\n{"step": "x"}\n\xff\xfe\0\n{"step": 2}\n{"step": 3')
    assert read_lines(tmp_path / "log") == [{"step": 1}, {"step": 2}]


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"format": 2, "data": "0"}', b'{"format": "2"}'])
def test_a_damaged_record_is_named(shapes, tmp_path, content):
    (tmp_path / "run.json").write_bytes(content)
    with pytest.raises(UserError, match=r"run\.json is damaged"):
        train(tiny_config(shapes), tmp_path)


@pytest.mark.parametrize("recorded", [True, False], ids=["format 3", "format 2"])
def test_weights_may_move_but_not_change(tmp_path, recorded):
    def config(name):
        return settled(load_config("dinov2_triplet", {"model.encoder": tmp_path / name, "data.source": tmp_path}), {})

    (tmp_path / "old").mkdir()
    write_tiny_dinov2(tmp_path / "old")
    run, inputs = tmp_path / "run", run_folder.Inputs("data", "split", "weights")
    with run_folder.claim(run, config("old"), inputs):
        pass
    if not recorded:
        record = json.loads((run / "run.json").read_bytes())
        (run / "run.json").write_text(json.dumps({"format": 2, "data": "data", "config": record["config"]}))
    (tmp_path / "old").rename(tmp_path / "new")
    moved = config("new")
    with run_folder.claim(run, moved, inputs):
        assert run_folder.stored_settings(run)["model.encoder"] == str(tmp_path / "new")
    with pytest.raises(UserError, match="on other weights"):
        run_folder.refuse_other_run(run, moved, inputs._replace(weights="others"))
    with pytest.raises(UserError, match="on other images"):
        run_folder.refuse_other_run(run, moved, inputs._replace(split="another"))


@pytest.mark.parametrize("pattern", ["_CHECKPOINT_METADATA", "default/_METADATA", "**/manifest.ocdbt", "**/d/*"])
def test_a_checkpoint_with_any_file_cut_short_does_not_stop_a_resume(saved, pattern):
    for file in (saved / "2").glob(pattern):
        file.write_bytes(file.read_bytes()[:10])
    aside = restored_step(saved) == 1
    assert len(list(saved.parent.glob("damaged-checkpoint-2-*"))) == aside
    assert aside or pattern == "_CHECKPOINT_METADATA"


def test_checkpoints_of_another_network_are_not_called_damaged(saved):
    before = snapshot(saved)
    with pytest.raises(UserError, match="differs in variables-params from the network") as refusal:
        restored_step(saved, size=4)
    assert "is damaged" not in str(refusal.value) and snapshot(saved) == before


@pytest.mark.parametrize("error", [MemoryError(), PermissionError(13, "Permission denied")], ids=repr)
def test_a_checkpoint_that_cannot_be_read_just_now_is_not_set_aside(saved, monkeypatch, error):
    read = Checkpoints._read

    def fail(*_):
        raise error

    monkeypatch.setattr(Checkpoints, "_read", lambda self, step, like: fail() if step == 2 else read(self, step, like))
    if isinstance(error, OSError):
        monkeypatch.setattr(Path, "read_bytes", fail)  # A file's mode would not stop root.
    with pytest.raises(type(error)):
        restored_step(saved)
    assert (saved / "2").exists()


@pytest.mark.parametrize("flags", [("host", 2, 0), ("host:0", 2, 0), ("127.0.0.1:1", 2, 2), (None, 2, 0)])
def test_hosts_that_are_wrongly_described_are_refused(flags, monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", pytest.fail)
    with pytest.raises(UserError, match="--coordinator"):
        hosts.join(*flags)

"""What earlier versions stored still opens. Add a folder for each new format, and never change an old one."""

import json
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest

from fewshot_jax import FewShotClassifier
from fewshot_jax.config import load_config
from fewshot_jax.errors import UserError
from fewshot_jax.inference.loading import load_model
from fewshot_jax.methods import build_method
from fewshot_jax.storage import models as stored
from fewshot_jax.training import devices, run_folder
from fewshot_jax.training.checkpoints import Checkpoints
from fewshot_jax.training.step import init_state
from tests.helpers import pattern

FORMATS = [Path(__file__).parent / "stored" / f"format{number + 1}" for number in range(stored.FORMAT_VERSION)]
each_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


@each_format
def test_a_stored_run_opens_whole(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    config, model = load_config(run / "config.yaml"), load_model(run)
    run_folder.refuse_other_config(run, config)
    initial = devices.to_host(init_state(build_method(config), np.zeros((1, 16, 16, 1), np.uint8)))
    state, seconds = Checkpoints(run / "checkpoints").restore(initial)
    assert model.config == config and state.step == model.steps == 20 and seconds > 0 and model.trained_on.names
    chex.assert_trees_all_equal(state.variables, model.variables)


@each_format
def test_a_stored_classifier_gives_the_answers_that_it_gave(folder):
    expected, classifier = (
        json.loads((folder / "answers.json").read_text()),
        FewShotClassifier.load(folder / "classifier.safetensors"),
    )
    assert classifier.classes_.tolist() == ["a", "b", "é"]
    queries = [pattern(label, 9) for label in range(3)]
    np.testing.assert_allclose(classifier.predict_proba(queries), expected, atol=1e-4)


def test_a_newer_format_is_refused(monkeypatch):
    monkeypatch.setattr(stored, "FORMAT_VERSION", 0)
    with pytest.raises(UserError, match="has format 1"):
        FewShotClassifier.load(FORMATS[0] / "classifier.safetensors")

"""A researcher's own parts, as the manual shows them."""

import json
import re
from pathlib import Path
from typing import ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fewshot_jax import FewShotClassifier, Head, class_means, register_encoder, register_head
from fewshot_jax import __main__ as commands
from fewshot_jax.cli import plugins
from fewshot_jax.config import Config, load_config, registry, updated
from fewshot_jax.data.images import read_pixels
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.episodes import task_logits
from fewshot_jax.evaluation.sampling import draw_test_episodes
from fewshot_jax.inference.comparing import compare
from fewshot_jax.inference.loading import load_model
from fewshot_jax.inference.testing import evaluate, set_up_evaluation
from fewshot_jax.models import Model, build_network
from fewshot_jax.models.independence import probe, refuse_dependence
from fewshot_jax.training import run as training_run
from fewshot_jax.training import train
from tests.helpers import read_log, weights, write_classes

PAGE = (Path(__file__).parent.parent / "docs" / "extending.md").read_text()
QUICK = {"train.steps": 40, "eval.episodes": 40, "train.validation_episodes": 40}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the manual's files, which are registered, and a run of them."""
    folder = tmp_path_factory.mktemp("own")
    for name, text in re.findall(r"cat > (\S+) <<'END'\n(.*?)END\n", PAGE, re.DOTALL):
        (folder / name).write_text(text)
    plugins.load([folder / "mine.py"])
    train(load_config(folder / "mine.yaml", QUICK), folder / "runs" / "seed0")
    return folder


def test_it_learns_and_resumes_to_the_same_weights_through_the_command(folder, tmp_path):
    run = folder / "runs" / "seed0"
    before, *_, after = read_log(run, "validation.jsonl")
    assert after["accuracy"] > before["accuracy"] + 0.05 and len((folder / "mine.py").read_text().splitlines()) <= 40
    assert load_model(run).config.model_extra == {"manhattan": {"temperature": 2.0}, "mlp": {"width": 64}}
    arguments = ["train", "--plugin", folder / "mine.py", "--config", run / "config.yaml", "--workdir", tmp_path]
    for steps in (15, 40):
        assert commands.main([*map(str, arguments), f"train.steps={steps}"]) == 0
    chex.assert_trees_all_equal(weights(tmp_path), weights(run))


def test_the_commands_evaluate_and_predict_with_it(folder, tmp_path, capsys):
    run, plugin = str(folder / "runs" / "seed0"), ["--plugin", str(folder / "mine.py")]
    assert commands.main(["evaluate", *plugin, run, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(Path(run, "result.json").read_text())
    examples, new = write_classes(tmp_path / "a", [2, 2]), write_classes(tmp_path / "b", [1, 1], first_variant=5)
    assert commands.main(["predict", *plugin, "--model", run, "--support", str(examples), "--json", str(new)]) == 0
    assert [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()] == ["class00", "class01"]


@pytest.mark.parametrize("own", [True, False], ids=["own parts", "compare network"])
def test_training_evaluate_the_classifier_and_export_give_the_same_answers(own, folder, tiny_run, tmp_path):
    run = folder / "runs" / "seed0" if own else tiny_run
    stored, protocol, splits = set_up_evaluation(run, {"episode.shots": 3, "episode.queries": 2})
    config, images = protocol.config, splits.test.images
    episode = draw_test_episodes(splits.test, config.test_episode, config.eval).select(0)
    support, queries, model = images[episode.support], images[episode.queries], Model.of(config, stored.variables)

    by_class = support.reshape(-1, 3, *support.shape[1:])
    expected = jax.nn.softmax(jax.jit(model.network.apply)(stored.variables, by_class, queries)[0])
    table = model.embed_rows(images, np.arange(len(images)))
    classifier = FewShotClassifier(run).fit(support, episode.support_labels)
    classifier.export(tmp_path / "program")
    pixels = np.stack([read_pixels(each, classifier.embedder_.data) for each in queries])
    exported = jax.export.deserialize(bytearray((tmp_path / "program").read_bytes())).call(pixels)["probabilities"]
    assert np.ptp(expected) > 0.5
    for actual in (
        jax.nn.softmax(task_logits(model, (table, table), episode)),
        classifier.predict_proba(queries),
        exported,
    ):
        np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_its_setting_is_checked_takes_effect_and_is_refused_when_idle(folder):
    run = folder / "runs" / "seed0"
    assert build_network(updated(load_model(run).config, {"manhattan.temperature": 7})).head.temperature == 7
    for overrides, message in [
        ({"manhattan.temperature": "hot"}, "manhattan.temperature cannot be 'hot'"),
        ({"manhattan.temprature": 1}, "The nearest is manhattan.temperature"),
        ({"head": "cosine", "manhattan.temperature": 1}, "manhattan.temperature=1.0 would do nothing"),
        ({"mlp.width": 3}, "mlp.width was fixed by training"),
        ({"head": "compare"}, "must be trained"),
    ]:
        with pytest.raises(UserError, match=message):
            evaluate(run, overrides)


def test_a_stored_model_only_names_its_parts(folder, monkeypatch):
    monkeypatch.delitem(registry.HEADS, "manhattan")
    with pytest.raises(UserError, match=r"There is no head manhattan.*--plugin FILE"):
        FewShotClassifier(folder / "runs" / "seed0").fit([np.eye(16)], [0])
    with pytest.raises(UserError, match="There is no head os:abort"):
        build_network(Config(head="os:abort"))
    with pytest.raises(UserError, match="the library's own"):
        register_head("ridge")(Head)


@pytest.mark.slow
def test_a_frozen_encoder_of_ones_own_keeps_its_weights_and_a_layer_on_it_trains(folder, tmp_path):
    config = load_config(folder / "mine.yaml", QUICK | {"model.frozen": True})
    with pytest.raises(UserError, match="nothing to train"):
        train(config, tmp_path)
    assert train(updated(config, {"model.embedding": 16}), tmp_path).accuracy > 0.4
    assert list(weights(tmp_path)["params"]) == ["project"] and load_model(tmp_path).backbone


@pytest.mark.slow
def test_a_users_convolutions_stay_out_of_compiled_loops_and_train_to_the_same_weights(folder, tmp_path, monkeypatch):
    @register_encoder("one_convolution")
    class Convolution(nn.Module):
        @nn.compact
        def __call__(self, images, train):
            return nn.Conv(4, (3, 3), 4, use_bias=False)(images)

    settings = {"model.encoder": "one_convolution", "train.steps": 3, "train.episodes_per_step": 2}
    config, loops, build = load_config(folder / "mine.yaml", QUICK | settings), [], training_run.build_advance
    monkeypatch.setattr(training_run, "build_advance", lambda *given: loops.append(given[-1]) or build(*given))
    train(config, tmp_path / "alone")
    monkeypatch.setattr(training_run, "suits_loops", lambda *_: True)
    train(config, tmp_path / "looped")
    assert loops == [False, True]
    chex.assert_trees_all_close(weights(tmp_path / "alone"), weights(tmp_path / "looped"), atol=1e-5)


@pytest.mark.slow
def test_runs_and_heads_are_compared_on_the_same_episodes(folder, tmp_path, capsys):
    runs = folder / "runs"
    train(load_config(folder / "mine.yaml", QUICK | {"seed": 1}), runs / "seed1")
    table = compare([runs], {"head": ["manhattan", "cosine"], "manhattan.temperature": 9, "episode.shots": [1, 3]})
    assert table.columns == ["5-way 1-shot", "5-way 3-shot"]
    assert [row[:4] for row in table.rows] == [(str(runs), head, "inductive", 2) for head in ("manhattan", "cosine")]
    alone = [evaluate(runs / f"seed{seed}", {"head": "cosine", "episode.shots": 3}).accuracy for seed in (0, 1)]
    first, second = (row.scores[1] for row in table.rows)
    assert (second.accuracy, second.difference) == pytest.approx((np.mean(alone), np.mean(alone) - first.accuracy))

    words = ["compare", str(runs / "seed0"), "head=manhattan,cosine", "--out", str(tmp_path / "table.csv")]
    assert commands.main(words) == 0 and "| cosine | inductive | 1 |" in capsys.readouterr().out
    *_, own, _, _, paired = (tmp_path / "table.csv").read_text().splitlines()[-1].split(",")
    assert 0 < float(paired) < float(own)


@register_encoder("across_the_batch")
class AcrossTheBatch(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        gate = self.param("gate", nn.initializers.zeros, ())  # At its initial value it would hide the leak.
        return images + gate * jnp.roll(images, 1, 0)


@register_head("centring")
class Centring(Head):
    def fit(self, features, labels, ways, train=False):
        return class_means(features, labels, ways)

    def logits(self, means, queries, train=False):
        return (queries - queries.mean(0, keepdims=True)) @ means.T


@register_head("honest_centring")
class HonestCentring(Centring):
    transductive: ClassVar[bool] = True


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.encoder": "across_the_batch"}, "The encoder across_the_batch lets one image change another's"),
        ({"head": "centring"}, "The head centring lets one query change another's"),
    ],
)
def test_a_part_that_only_claims_to_be_inductive_is_caught_before_training(folder, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        train(load_config(folder / "mine.yaml", overrides), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_head_that_says_it_is_transductive_passes_and_its_result_says_so(folder):
    refuse_dependence(load_config(folder / "mine.yaml", {"head": "honest_centring"}))
    assert evaluate(folder / "runs" / "seed0", {"head": "honest_centring"}).protocol == "transductive"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "head"), [("conv4", "compare"), ("conv3", "maml"), ("residual", "ridge"), ("resnet12", "matching")]
)
def test_the_librarys_own_parts_pass_the_same_probe(encoder, head):
    config = updated(Config(), {"model.encoder": encoder, "head": head, "model.width": 4, "data.size": 16})
    assert probe(config, build_network(config)) is None

import json
import shutil

import jax
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from fewshot_jax.cli import evaluate as evaluate_command
from fewshot_jax.config.schema import EpisodeConfig, EvalConfig
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import episodes as protocol
from fewshot_jax.evaluation import pairs
from fewshot_jax.evaluation.sampling import draw_test_episodes
from fewshot_jax.inference.loading import load_model
from fewshot_jax.inference.testing import evaluate
from fewshot_jax.models import Model
from fewshot_jax.models import model as model_module
from tests.helpers import image_set, write_classes


def test_the_command_prints_the_runs_own_result(tiny_run, capsys):
    assert evaluate_command.main([str(tiny_run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads((tiny_run / "result.json").read_text())


def test_ways_and_shots_change_and_the_queries_shrink_to_fit(tiny_run):
    result = evaluate(tiny_run, {"episode.ways": 4, "episode.shots": 5, "eval.episodes": 7})
    assert [result[key] for key in ("ways", "shots", "queries", "episodes")] == [4, 5, 1, 7]


def test_a_model_that_sums_one_shot_gains_from_five(tiny_run, many_new_classes):
    one, five = (evaluate(tiny_run, many_new_classes | {"episode.shots": shots}).accuracy for shots in (1, 5))
    assert five > one - 0.03 > 0.6  # Chance is a third.


@pytest.mark.slow
def test_the_transductive_protocol_is_named_and_has_as_many_queries_as_shots(tiny_run):
    result = evaluate(tiny_run, {"transductive": True})
    assert (result["protocol"], result["queries"]) == ("transductive", 1)
    assert evaluate(tiny_run, {"transductive": True, "episode.queries": 3}).queries == 3


def test_trained_classes_are_refused_by_name_and_by_content(tiny_run, shapes, tmp_path):
    renamed = shutil.copytree(shapes, tmp_path / "renamed")
    for folder in list(renamed.iterdir()):
        folder.rename(renamed / f"new-{folder.name}")
    other_images = write_classes(tmp_path / "other", [4] * 20, first_variant=50)
    for overrides in ({"eval.split": "all"}, {"data.source": str(renamed)}, {"data.source": str(other_images)}):
        with pytest.raises(UserError, match="was trained on 13 of the classes"):
            evaluate(tiny_run, overrides)


def test_a_new_folder_is_tested_whole(tiny_run, tmp_path):
    result = evaluate(tiny_run, {"data.source": str(write_classes(tmp_path, [4] * 3, first_label=50))})
    assert result["part"] == "all" and result["accuracy"] > 0.5


def test_a_setting_of_training_cannot_be_changed(tiny_run):
    with pytest.raises(UserError, match=r"model\.width was fixed by training"):
        evaluate(tiny_run, {"model.width": 4})


@pytest.mark.slow
def test_embedding_once_in_blocks_and_chunks_predicts_as_whole_episodes_do(tiny_run, monkeypatch):
    stored, images = load_model(tiny_run), image_set([9] * 12)
    model = Model.of(stored.config, stored.variables)
    episodes = draw_test_episodes(images, EpisodeConfig(ways=5, shots=2, queries=5), EvalConfig(episodes=5))
    apply = jax.jit(lambda support, queries: model.network.apply(model.variables, support, queries)[0].argmax(1))
    expected = [
        apply(images.images[support.reshape(5, 2)], images.images[queries])
        for support, queries in zip(episodes.support, episodes.queries, strict=True)
    ]
    monkeypatch.setattr(model_module, "_PAIR_FEATURES_AT_ONCE", 1)
    for budget in (2**28, 80 * 4 * 4 * 24):
        monkeypatch.setattr(protocol, "_FEATURE_BYTES_AT_ONCE", budget)
        np.testing.assert_array_equal(protocol.predict_episodes(model, images.images, episodes), expected)


def test_pair_metrics_agree_with_scikit_learn_and_a_loop(monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.append(rng.integers(0, 6, 400), 6)
    units = rng.normal(size=(7, 5))[labels] + 0.6 * rng.normal(size=(401, 5))
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    monkeypatch.setattr(pairs, "_PAIRS_AT_ONCE", 30_000)
    result = pairs.score_pairs(units, labels).summary()

    distances, upper = ((units[:, None] - units) ** 2).sum(-1), np.triu_indices(401, 1)
    same, pair_distances = (labels[:, None] == labels)[upper], distances[upper]
    assert result["auc"] == pytest.approx(roc_auc_score(same, -pair_distances), abs=1e-6)
    false_positives, recalls, _ = roc_curve(same, -pair_distances, drop_intermediate=False)
    for name, rate in pairs.FALSE_POSITIVE_RATES.items():
        accepted = pair_distances < result[f"threshold_at_{name}"]
        assert result[f"recall_at_{name}"] == pytest.approx(recalls[false_positives <= rate].max(), abs=2e-4)
        assert accepted[~same].mean() <= rate and accepted[same].mean() == pytest.approx(
            result[f"recall_at_{name}"], abs=2e-4
        )

    hits = [labels[np.argsort(distances[i])[1 : (labels == labels[i]).sum()]] == labels[i] for i in range(400)]
    assert result["precision_at_1"] == pytest.approx(np.mean([each[0] for each in hits]))
    averages = [(each * each.cumsum() / np.arange(1, len(each) + 1)).mean() for each in hits]
    assert result["map_at_r"] == pytest.approx(np.mean(averages), abs=1e-5)

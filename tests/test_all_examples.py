"""Training on all of a user's examples, and its verdict."""

import json

import numpy as np
import pytest

from fewshot_jax.config import load_config
from fewshot_jax.data.sources import load_splits
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.verdict import Verdict
from fewshot_jax.inference.classifier import FewShotClassifier
from fewshot_jax.inference.testing import evaluate
from fewshot_jax.models import build_network
from fewshot_jax.models.frozen import network_inputs
from fewshot_jax.training import train
from fewshot_jax.training.all_examples import fitted_to_examples
from fewshot_jax.training.cross_validation import cross_validate
from tests.helpers import pattern, weights, write_classes


def config_for(source, encoder, preset="dinov2_triplet", **settings):
    small = {"data.source": str(source), "data.size": 28, "model.encoder": str(encoder), "train.steps": 4}
    return load_config(preset, small | {key.replace("__", "."): value for key, value in settings.items()})


@pytest.mark.parametrize(
    ("counts", "settings", "split", "episode"),
    [
        ([3, 3], {}, "none", (2, 1, 1)),
        ([8] * 6, {"eval__episodes": 7}, "none", (5, 1, 4)),
        ([4, 9, 9], {"episode__shots": 5}, "none", (3, 1, 1)),
        ([5] * 14 + [4], {}, "none", (5, 1, 1)),
        ([5] * 15, {}, "shuffled", (5, 1, 4)),
        ([5] * 15, {"data__split": "none"}, "none", (5, 1, 2)),
        ([3, 3], {"data__split": "images"}, "images", (5, 1, 4)),
    ],
)
def test_all_is_trained_on_where_it_is_asked_for_or_cannot_be_split(
    tmp_path, tiny_dinov2, counts, settings, split, episode
):
    fitted = fitted_to_examples(config_for(write_classes(tmp_path, counts), tiny_dinov2, **settings))
    shape = fitted.training_episode
    assert (fitted.data.split, (shape.ways, shape.shots, shape.queries)) == (split, episode)
    assert fitted_to_examples(fitted) == fitted  # The run's own config.yaml resumes it.


@pytest.mark.parametrize(("counts", "message"), [([9], "two classes"), ([3, 2, 3], "'class01' has 2")])
def test_too_few_examples_are_refused_before_anything_is_written(tmp_path, tiny_dinov2, counts, message):
    with pytest.raises(UserError, match=message):
        train(config_for(write_classes(tmp_path / "photos", counts), tiny_dinov2), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_encoder_that_starts_from_nothing_has_no_untrained_rival():
    with pytest.raises(UserError, match="pretrained encoder"):
        fitted_to_examples(load_config("quickstart").model_copy(update={"data": load_config("dinov2_finetune").data}))


def test_each_image_is_held_out_once_and_then_nowhere_in_the_training_data(tmp_path, tiny_dinov2):
    config = config_for(
        write_classes(tmp_path, [3, 4, 7]), tiny_dinov2, data__split="none", model__depth=0, model__width=64
    )
    examples = load_splits(config.data, 2).train
    inputs = network_inputs(examples, build_network(config).encoder, config.data)
    label_of = {each.tobytes(): label for each, label in zip(inputs.images[inputs.rows], inputs.labels, strict=True)}
    held_out = []

    def train_on(part):
        assert [label_of[each.tobytes()] for each in part.images[part.rows]] == part.labels.tolist()
        assert part.images.shape == inputs.images.shape and part.counts.min() >= 2
        held_out.extend(label_of.keys() - {each.tobytes() for each in part.images})
        return {}

    assert cross_validate(config, examples, inputs, train_on).tested_images == 14
    assert sorted(held_out) == sorted(label_of)


@pytest.mark.parametrize(
    ("gained", "lost", "p_value", "verdict"),
    [(6, 0, 2 / 64, "better"), (5, 0, 2 / 32, "unclear"), (1, 9, 22 / 1024, "worse"), (0, 0, 1, "unclear")],
)
def test_the_verdict_rests_on_the_images_where_the_two_differ(gained, lost, p_value, verdict):
    trained, untrained = np.repeat([[True, False, True, False], [False, True, True, False]], [gained, lost, 50, 9], 1)
    result = Verdict.of(trained, untrained, folds=3, tested_classes=2, protocol="inductive")
    assert (result.gained, result.lost, result.verdict) == (gained, lost, verdict)
    assert result.p_value == pytest.approx(p_value)
    assert result.low < result.accuracy == (50 + gained) / (59 + gained + lost) < result.high


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("dinov2_finetune", {}),
        ("dinov2_triplet", {}),
        ("dinov2_compare", {"model__tuned_blocks": 2}),
        ("dinov2_triplet", {"model__frozen": False, "augment__mirror": True}),
    ],
)
def test_two_classes_of_three_give_a_verdict_and_a_run_that_predicts(tmp_path, tiny_dinov2, preset, settings):
    photos, run = write_classes(tmp_path / "photos", [3, 3]), tmp_path / "run"
    result = train(config_for(photos, tiny_dinov2, preset, **settings), run)
    assert json.loads((run / "result.json").read_text()) == dict(result)
    assert (result.tested_images, result.verdict) == (6, "unclear") and "untrained" in str(result)
    if settings or preset == "dinov2_finetune":
        assert np.ptp(weights(run)["params"]["encoder"]["tower1"]["norm"]["scale"]) > 0  # It was all ones.
    examples = [pattern(0, 0), pattern(1, 0)]
    assert FewShotClassifier(str(run)).fit(examples, ["a", "b"]).predict_proba(examples).shape == (2, 2)
    with pytest.raises(UserError, match="holds nothing out"):
        evaluate(run)


@pytest.mark.slow
def test_noise_that_training_learns_by_heart_scores_no_better_than_chance(tmp_path, tiny_dinov2):
    from PIL import Image

    for index, noise in enumerate(np.random.default_rng(0).integers(0, 256, (60, 28, 28, 3), np.uint8)):
        (tmp_path / f"noise/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise).save(tmp_path / f"noise/{index % 2}/{index}.png")
    config = config_for(tmp_path / "noise", tiny_dinov2, train__steps=500, train__learning_rate=0.01)
    result = train(config, tmp_path / "run")
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])["accuracy"] > 0.9
    assert result.accuracy < 0.75

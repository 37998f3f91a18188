"""Test episodes of each kind, and the interval over them."""

import numpy as np
import pytest
from scipy import stats

from fewshot_jax.config import Config
from fewshot_jax.config.schema import EpisodeConfig, EvalConfig
from fewshot_jax.evaluation import intervals
from fewshot_jax.evaluation.episodes import _classify, predict_from_tables
from fewshot_jax.evaluation.sampling import Episodes, draw_test_episodes
from fewshot_jax.heads.base import PADDING
from fewshot_jax.inference.comparison import Comparison, Row, Score
from fewshot_jax.models import Model
from tests.helpers import image_set

IMAGES, SHAPE = image_set([33] * 6), EpisodeConfig(ways=3, shots=3, queries=10)
KINDS = [{}, {"one_class": True}, {"imbalance": 2}, {"fewest_ways": 2, "fewest_shots": 1, "imbalance": 0.5}]


def counts(labels):
    return (labels[..., None] == np.arange(SHAPE.ways)).sum(1)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_episodes_are_labelled_truly_and_repeat_no_image(kind):
    episodes = draw_test_episodes(IMAGES, SHAPE, EvalConfig(**kind))
    for episode in map(episodes.select, range(600)):
        rows, labels = np.r_[episode.support, episode.queries], np.r_[episode.support_labels, episode.labels]
        rows, labels = rows[labels != PADDING], labels[labels != PADDING]
        assert (IMAGES.labels[rows] == episode.classes[labels]).all() and len(set(rows)) == len(rows)
    ways, shots = (episodes.classes != PADDING).sum(1), counts(episodes.support_labels)
    assert (counts(episodes.labels).sum(1) == 10 * ways).all() and ((shots > 0).sum(1) == ways).all()
    assert (set(ways), set(shots[shots > 0])) == (({2, 3}, {1, 2, 3}) if "fewest_ways" in kind else ({3}, {3}))
    assert ((counts(episodes.labels) > 0).sum(1) == 1).all() == ("one_class" in kind)


def test_unbalanced_queries_follow_the_dirichlet_distribution():
    shares = counts(draw_test_episodes(IMAGES, SHAPE, EvalConfig(imbalance=2)).labels) / 30
    for column in shares.T:  # Each share is Beta(2, 4), to the nearest query.
        assert stats.kstest(column, stats.beta(2, 4).cdf).statistic < 0.1


def test_a_class_gives_no_more_queries_than_it_has():
    asked = counts(draw_test_episodes(image_set([15] * 6), SHAPE, EvalConfig(imbalance=0.1)).labels)
    assert asked.max() == 12 and (asked.sum(1) == 30).all()


def test_episodes_of_varying_size_are_classified_as_each_alone_would_be():
    features = np.float32(np.random.default_rng(0).normal(size=(198, 4)) + IMAGES.labels[:, None])
    episodes = draw_test_episodes(IMAGES, SHAPE, EvalConfig(**KINDS[3]))
    predictions = predict_from_tables(Model.of(Config(method="prototype"), {}), (features, features), episodes)
    for index in range(30):
        support, labels, queries, truths, _ = episodes.select(index)
        means = np.stack([features[support[labels == label]].mean(0) for label in range(labels.max() + 1)])
        nearest = np.square(features[queries, None] - means).sum(-1).argmin(1)
        np.testing.assert_array_equal(predictions[index], np.where(truths == PADDING, PADDING, nearest))


def simulated(rng, classes, images, count=300):
    """One-shot episodes of 3 ways on a new set of points, and what the nearest example makes of them."""
    points = (rng.normal(size=(classes, 1, 3)) + 0.7 * rng.normal(size=(classes, images, 3))).reshape(-1, 3)
    chosen = rng.random((count, classes)).argsort(1)[:, :3]
    rows = images * chosen[..., None] + rng.random((count, 3, images)).argsort(2)[..., :4]
    labels = np.tile(np.arange(3), (count, 1))
    episodes = Episodes(rows[..., 0], labels, rows[..., 1:].reshape(count, 9), labels.repeat(3, 1), chosen)
    return np.square(points[episodes.queries, None] - points[episodes.support][:, None]).sum(-1).argmin(2), episodes


@pytest.mark.parametrize(("classes", "images"), [(3, 4), (10, 6), (60, 20)])
def test_the_interval_holds_the_accuracy_on_other_images_and_classes(classes, images):
    rng = np.random.default_rng(0)
    truth = intervals.accuracy(*simulated(rng, 3000, 4, 1000)).accuracy
    results = [intervals.accuracy(*simulated(rng, classes, images)) for _ in range(100)]
    assert np.mean([each.low <= truth <= each.high for each in results]) >= 0.88
    assert np.mean([each.ci95 for each in results]) < 1.6 * 1.96 * np.std([each.accuracy for each in results])
    assert np.mean([abs(each.accuracy - truth) <= each.episode_ci95 for each in results]) < 0.8


def test_a_perfect_score_on_twelve_images_has_the_exact_binomial_bound():
    _, episodes = simulated(np.random.default_rng(0), 3, 4)
    result = intervals.accuracy(episodes.labels, episodes)
    assert (result.low, result.high, result.episode_ci95) == pytest.approx((0.025 ** (1 / 12), 1, 0))


def test_the_published_interval_is_the_normal_one_over_episodes():
    predictions, episodes = simulated(np.random.default_rng(0), 10, 6)
    expected = 1.96 * stats.sem((predictions == episodes.labels).mean(1))
    assert intervals.accuracy(predictions, episodes).episode_ci95 == pytest.approx(expected)


def test_names_stay_text_in_each_form_of_a_comparison():
    row = Row("=a|b_c & <i>\\x", "bd_cspn", "transductive", 1, [Score(0.9, 0.02, 0.01, 0.031, 0.02)])
    table = Comparison(["5-way"], [row], "100%")
    markdown = table.to_markdown()
    assert "| =a\\|b_c \\& \\<i\\>\\\\x | bd_cspn | transductive | 1 | 90.00 ± 2.00 (+3.10 ± 2.00)\\* |" in markdown
    assert r"=a\textbar{}b\_c \& \textless{}i\textgreater{}\textbackslash{}x & bd\_cspn" in table.to_latex()
    assert r"100\%" in table.to_latex() and table.to_csv().splitlines()[1].startswith("'=a|b")


@pytest.mark.parametrize(("head", "batched"), [("cosine", True), ("ridge", False), ("logistic", False)])
def test_episodes_whose_head_factorises_a_matrix_go_one_by_one_since_batches_can_deadlock(head, batched):
    features, episodes = np.ones((198, 16), np.float32), draw_test_episodes(IMAGES, SHAPE, EvalConfig())
    program = _classify.trace(Model.of(Config(head=head), {}), (features, features), episodes.select(slice(4)), None)
    rounds = [step.params["length"] for step in program.jaxpr.eqns if step.primitive.name == "scan"]
    assert rounds == [1 if batched else 4]

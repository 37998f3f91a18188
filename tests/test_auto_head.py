from contextlib import ExitStack

import jax
import numpy as np
import pytest
from scipy.special import softmax
from threadpoolctl import threadpool_info, threadpool_limits

from fewshot_jax.encoders.base import Block
from fewshot_jax.heads import auto
from fewshot_jax.heads.auto import AutoHead
from fewshot_jax.heads.auto_metric import cosines, fit_metric, held_out_cosines
from fewshot_jax.heads.blas import one_blas_thread

WHOLE = (Block("all", 12),)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def clouds(counts, width=12, noise=1.0, seed=0, centres=None):
    rng = np.random.default_rng(seed)
    centres = np.random.default_rng(99).normal(size=(len(counts), width)) + 2 if centres is None else centres
    labels = np.repeat(np.arange(len(counts)), counts)
    return (centres[labels] + noise * rng.normal(size=(len(labels), centres.shape[1]))).astype(np.float32), labels


def probabilities(head, state, queries):
    return softmax(np.asarray(jax.jit(head.logits)(state, queries)), 1)


def plain_cosines(metric, features, labels, queries, offset):
    """The definition, with the whole matrix inverted."""
    points, queries = (unit(each.astype(float)) * metric.scales[0] for each in (features, queries))
    means = np.stack([points[labels == label].mean(0) for label in range(labels.max() + 1)])
    residuals, origin = points - means[labels], (1 - offset) * means.mean(0)
    root = np.linalg.cholesky(np.linalg.inv(residuals.T @ residuals + metric.ridge * np.eye(points.shape[1])))
    return unit((queries - origin) @ root) @ unit((means - origin) @ root).T


@pytest.mark.parametrize("offset", [0, 0.2])
@pytest.mark.parametrize("counts", [(2, 3, 4, 1), (9, 20, 2, 1)], ids=["fewer than features", "more"])
def test_cosines_and_their_closed_form_for_a_left_out_example_follow_the_definition(counts, offset):
    (features, labels), (queries, _) = clouds(counts), clouds([2] * 4, seed=1)
    metric = fit_metric(features, labels, 4, WHOLE)
    actual = jax.jit(cosines, static_argnums=(2, 3))(metric, queries, WHOLE, offset)
    np.testing.assert_allclose(actual, plain_cosines(metric, features, labels, queries, offset), atol=2e-3)
    expected = [
        plain_cosines(metric, np.delete(features, index, 0), np.delete(labels, index), features[[index]], offset)[0]
        for index in range(len(labels) - 1)
    ]
    np.testing.assert_allclose(held_out_cosines(metric, features[:-1], labels[:-1], WHOLE, offset), expected, atol=2e-3)


@pytest.mark.parametrize("telling", [0, 1])
def test_the_examples_decide_which_block_counts(telling):
    centres = np.full((8, 2, 40), 2.0)
    centres[:, telling] += np.random.default_rng(0).normal(size=(8, 40))
    features, labels = clouds([6] * 8, centres=centres.reshape(8, -1))
    blocks = Block("summary", 40), Block("layer", 40, is_summary=False)
    scales = fit_metric(features, labels, 8, blocks).scales
    assert scales[telling] > 1.5 * scales[1 - telling]


@pytest.mark.parametrize("noise", [2, 4])
@pytest.mark.slow
def test_scores_are_calibrated(noise):
    gaps, head = [], AutoHead()
    queries, truths = clouds([100] * 10, 100, noise, seed=100)
    for seed in range(8):
        chances = probabilities(head, head.fit(*clouds([8] * 10, 100, noise, seed), 10), queries)
        gaps.append(chances.max(1).mean() - np.mean(chances.argmax(1) == truths))
    assert abs(np.mean(gaps)) < 0.05


def test_a_large_class_has_no_head_start():
    head, (queries, _) = AutoHead(), clouds([200] * 6, 200, 3, seed=100)
    states = [head.fit(*clouds([30, 2] * 3, 200, 3, seed), 6) for seed in range(8)]
    share = np.mean([probabilities(head, state, queries).argmax(1) % 2 == 0 for state in states])
    assert 0.4 < share < 0.65


@pytest.mark.parametrize("counts", [(1,), (5,), (1, 1), (2, 0, 1), (3, 3)])
@pytest.mark.parametrize("noise", [0, 1])
def test_the_smallest_sets_give_finite_logits_and_the_right_class(counts, noise):
    features, labels = clouds(counts, noise=noise * 0.1)
    head = AutoHead()
    logits = np.asarray(jax.jit(head.logits)(head.fit(features, labels, len(counts)), features))
    assert np.isfinite(logits).all()
    np.testing.assert_array_equal(np.where(counts, logits, -np.inf).argmax(1), labels)


class TestNames:
    head = AutoHead(blocks=(Block("summary", 300, matches_names=True),))
    centres = np.random.default_rng(0).normal(size=(8, 300))
    queries, truths = clouds([60] * 8, noise=5, seed=100, centres=centres)

    def accuracy(self, shots, names):
        states = [
            self.head.fit(*clouds([shots] * 8, noise=5, seed=seed, centres=self.centres), 8, names=names(seed))
            for seed in range(6)
        ]
        return np.mean([probabilities(self.head, each, self.queries).argmax(1) == self.truths for each in states])

    @pytest.mark.parametrize("shots", [1, pytest.param(4, marks=pytest.mark.slow)])
    def test_right_names_help_and_wrong_ones_cost_under_a_point(self, shots):
        names, plain = unit(self.centres), self.accuracy(shots, lambda _: None)
        assert self.accuracy(shots, lambda _: names) > plain + 0.1
        assert self.accuracy(shots, lambda seed: np.roll(names, seed + 1, 0)) > plain - 0.01

    @pytest.mark.parametrize("counts", [[4] * 6 + [0] * 2, [0] * 8])
    def test_a_class_may_have_only_a_name(self, counts):
        state = self.head.fit(*clouds(counts, noise=5, centres=self.centres), 8, names=unit(self.centres))
        hits = probabilities(self.head, state, self.queries).argmax(1) == self.truths
        assert hits[self.truths >= 6].mean() > 0.7 and hits[self.truths < 6].mean() > 0.7


def blas_threads():
    """Of NumPy's and SciPy's own, which are loaded before any fit."""
    return {each["num_threads"] for each in threadpool_info() if each.get("prefix") == "libscipy_openblas"}


@pytest.fixture
def three_blas_threads():
    with one_blas_thread():  # It loads SciPy's.
        if not blas_threads():
            pytest.skip("needs the OpenBLAS of NumPy's wheels")
    with threadpool_limits(3, "blas"):
        yield


def test_a_small_fit_runs_on_one_thread_and_gives_the_others_back(three_blas_threads, monkeypatch):
    seen = []
    monkeypatch.setattr(auto, "fit_metric", lambda *call: seen.append(blas_threads()) or fit_metric(*call))
    for count in (5, 1001):
        AutoHead().fit(*clouds([count, count]), 2)
    assert seen == [{1}, {3}] and blas_threads() == {3}


def test_overlapping_fits_keep_the_limit_until_the_last_one_ends(three_blas_threads):
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(one_blas_thread())
        second.enter_context(one_blas_thread())
        first.close()
        assert blas_threads() == {1}
    assert blas_threads() == {3}

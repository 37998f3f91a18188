"""Each equation against a plain loop."""

import functools
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewshot_jax import losses

LABELS = np.array([0, 0, 0, 1, 1, 4, 4, 4, 4, 7])  # Unequal classes, and one with a single image.
seeds = st.integers(0, 10_000)


def embeddings_of(seed):
    return np.random.default_rng(seed).normal(size=(len(LABELS), 3)).astype(np.float32)


def units_of(embeddings):
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def anchors_of(embeddings):
    """For each anchor, its distances to its positives and to its negatives."""
    units = units_of(embeddings)
    for anchor, label in enumerate(LABELS):
        distances = ((units - units[anchor]) ** 2).sum(1)
        yield [distances[i] for i in np.flatnonzero(label == LABELS) if i != anchor], list(distances[label != LABELS])


def reference_triplets(embeddings, mining):
    for positives, negatives in anchors_of(embeddings):
        if mining == "all":
            yield from itertools.product(positives, negatives)
        elif mining == "semihard":
            yield from ((p, min([n for n in negatives if n > p] or [max(negatives)])) for p in positives)
        elif positives:
            yield max(positives), min(negatives)


def reference_scatter(units):
    classes = [units[label == LABELS] for label in set(LABELS)]
    intra = sum(((members - members.mean(0)) ** 2).sum() / len(members) for members in classes)
    inter = sum(((a.mean(0) - b.mean(0)) ** 2).sum() for a in classes for b in classes) / len(classes)
    return intra, inter


def reference_kl(embeddings, previous):
    p, q = (np.sort((each**2).sum(1)) / (each**2).sum(1).mean() for each in (embeddings, previous))
    return ((p * np.log(p / q)).mean() + (q * np.log(q / p)).mean()) / 2


def reference_margin(p, n, m, beta=0.5, k=0.25, penalty=True, reward=True):
    if penalty and p > n + m:
        return m + beta * (p + n) / 2
    if reward and k * m < p - n + m <= 2 * k * m:
        return m - beta * (n - p) / 2
    return m


@functools.partial(jax.jit, static_argnames=("mining", "kl", "penalty", "reward"))
def adaptive(embeddings, memory, labels=LABELS, mining="all", **options):
    triplets = losses.mine_triplets(embeddings, labels, mining, jax.random.key(0))
    return losses.adaptive_triplet_loss(triplets, embeddings, labels, memory, **options)


mine = jax.jit(losses.mine_triplets, static_argnames=("mining", "largest_class"))
FRESH = losses.init_margin_memory(len(LABELS))


@pytest.mark.parametrize("mining", ["all", "semihard", "hard"])
@pytest.mark.parametrize("largest_class", [None, 4])
@given(seed=seeds)
def test_the_standard_loss_agrees_with_a_loop(mining, largest_class, seed):
    embeddings = embeddings_of(seed)
    expected = np.mean([max(0, p - n + 0.3) for p, n in reference_triplets(embeddings, mining)])
    triplets = mine(embeddings, LABELS, mining, largest_class=largest_class)
    assert losses.triplet_loss(triplets, 0.3) == pytest.approx(expected, abs=1e-5)


def test_random_triplets_are_valid_and_reach_every_positive_and_negative():
    embeddings = embeddings_of(0)
    drawn = jax.vmap(lambda key: mine(embeddings, LABELS, "random", key))(jax.random.split(jax.random.key(0), 200))
    for anchor, (positives, negatives) in enumerate(anchors_of(embeddings)):
        assert (drawn.valid[:, anchor] == bool(positives)).all()
        np.testing.assert_allclose(np.unique(drawn.negative[:, anchor]), sorted(negatives), atol=1e-5)
        if positives:
            np.testing.assert_allclose(np.unique(drawn.positive[:, anchor]), sorted(positives), atol=1e-5)


@pytest.mark.parametrize("switches", [{}, {"kl": False}, {"penalty": False}, {"reward": False}])
@given(seed=seeds)
def test_the_adaptive_loss_agrees_with_a_loop_over_two_steps(switches, seed):
    first, second = embeddings_of(seed), embeddings_of(seed + 1)
    _, memory, figures = adaptive(first, FRESH, **switches)
    assert figures["kl"] == 0
    loss, _, figures = adaptive(second, memory, **switches)

    kl = reference_kl(second, first)
    margin = 1 + 0.2 / 4 * sum(reference_scatter(units_of(second))) * (
        max(1 - kl, 0) if switches.get("kl", True) else 1
    )
    cases = {name: on for name, on in switches.items() if name != "kl"}
    triplets = list(reference_triplets(second, "all"))
    hinges = [max(0, p - n + reference_margin(p, n, margin, **cases)) for p, n in triplets]
    assert (figures["kl"], figures["margin"], loss) == pytest.approx((kl, margin, np.mean(hinges)), abs=1e-5)
    assert figures["worst_share"] == pytest.approx(np.mean([p > n + margin for p, n in triplets]))
    assert figures["active_share"] == pytest.approx(np.count_nonzero(hinges) / len(hinges))


class EquationTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_scatter(self):
        units = units_of(embeddings_of(0))
        np.testing.assert_allclose(self.variant(losses.scatter)(units, LABELS), reference_scatter(units), rtol=1e-5)

    @chex.variants(with_jit=True, without_jit=True)
    def test_each_case_and_each_border(self):
        gaps = np.float32([1.125, 1, 0, -0.375, -0.5, -0.625, -0.75, -1.5])  # Exact in binary.
        triplets = losses.Triplets(2 + gaps, np.full_like(gaps, 2), np.ones(8, bool))
        margins, worst, best = self.variant(lambda triplets: losses.triplet_margins(triplets, 1.0))(triplets)
        assert worst.tolist() == [True] + [False] * 7
        assert best.tolist() == [False] * 4 + [True, True, False, False]
        assert margins.tolist() == [reference_margin(2 + gap, 2, 1) for gap in gaps]

    @chex.variants(with_jit=True, without_jit=True)
    def test_huber_is_half_the_squared_error_until_delta_bites(self):
        logits, labels = 3 * embeddings_of(0), LABELS % 3
        errors = np.abs(1 / (1 + np.exp(-logits)) - np.eye(3)[labels])
        huber = np.where(errors < 0.2, errors**2 / 2, 0.2 * (errors - 0.1))
        for delta, expected in ((None, errors**2), (1.0, errors**2 / 2), (0.2, huber)):
            loss = self.variant(functools.partial(losses.compare_loss, delta=delta))
            assert loss(logits, labels) == pytest.approx(expected.mean(), rel=1e-5)

    @chex.variants(with_jit=True, without_jit=True)
    def test_neighbour_loss(self):
        terms = [
            np.log1p(np.exp(5 * ((p - np.array(negatives)) / 2 + 0.1)).sum())
            for positives, negatives in anchors_of(embeddings_of(0))
            for p in positives
        ]
        assert self.variant(losses.neighbour_loss)(embeddings_of(0), LABELS, 5, 0.1) == pytest.approx(
            np.mean(terms), rel=1e-5
        )


def gradient(embeddings, labels=LABELS, **options):
    return jax.value_and_grad(lambda each: adaptive(each, FRESH, labels, **options)[0])(embeddings)


def test_penalty_and_reward_change_the_gradient_and_the_scatter_adds_none():
    embeddings = embeddings_of(0)
    _, neither = gradient(embeddings, penalty=False, reward=False)
    for switches in ({"penalty": False}, {"reward": False}):
        assert np.abs(gradient(embeddings, **switches)[1] - neither).max() > 1e-3
    margin = adaptive(embeddings, FRESH)[2]["margin"]
    fixed = jax.grad(lambda each: losses.triplet_loss(mine(each, LABELS), margin))(embeddings)
    np.testing.assert_allclose(neither, fixed, atol=1e-6)


@pytest.mark.parametrize("mining", ["random", "all", "semihard", "hard"])
def test_degenerate_batches_give_finite_losses_and_gradients(mining):
    apart = np.float32(np.where(LABELS[:, None] == 0, 1, -1) * np.ones(3))
    without_loss = [(embeddings_of(0), 0 * LABELS), (embeddings_of(0), np.arange(10)), (apart, np.int64(LABELS == 0))]
    for embeddings, labels in without_loss:
        loss, gradients = gradient(embeddings, labels, mining=mining)
        assert loss == 0 and not gradients.any()
    for embeddings in (np.ones((10, 3), np.float32), np.zeros((10, 3), np.float32), embeddings_of(0)):
        chex.assert_tree_all_finite(gradient(embeddings, mining=mining))


def test_the_memory_threads_through_scan():
    batches = jnp.stack([embeddings_of(seed) for seed in range(3)])
    _, divergences = jax.lax.scan(lambda memory, batch: adaptive(batch, memory)[1:], FRESH, batches)
    expected = [0, reference_kl(batches[1], batches[0]), reference_kl(batches[2], batches[1])]
    np.testing.assert_allclose(divergences["kl"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda values, labels: losses.triplet_loss(losses.mine_triplets(values, labels, "hard")),
        lambda values, labels: adaptive(values, FRESH, labels)[0],
        lambda values, labels: sum(losses.scatter(values, labels)),
        functools.partial(losses.neighbour_loss, scale=5),
        losses.compare_loss,
        losses.softmax_loss,
    ],
)
def test_labels_in_a_column_give_the_same_loss_and_other_shapes_are_named(loss):
    values, labels, loss = embeddings_of(0), LABELS % 3, jax.jit(loss)
    assert loss(values, labels[:, None]) == pytest.approx(loss(values, labels))
    for wrong in (labels[:-1], np.eye(3)[labels], labels[None]):
        with pytest.raises(AssertionError, match="labels as one number for each image"):
            loss(values, wrong)

"""The standard heads on awkward input, and against NumPy and scikit-learn. test_heads_parity.py has EasyFSL."""

import functools

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize
from sklearn.utils.class_weight import compute_sample_weight

from fewshot_jax.heads import examples, laplacian_shot
from fewshot_jax.heads.base import PADDING
from fewshot_jax.heads.bd_cspn import BdCspnHead
from fewshot_jax.heads.finetune import FinetuneHead
from fewshot_jax.heads.laplacian_shot import LaplacianShotHead
from fewshot_jax.heads.lda import LdaHead
from fewshot_jax.heads.logistic import LogisticHead
from fewshot_jax.heads.matching import MatchingHead
from fewshot_jax.heads.pt_map import PtMapHead
from fewshot_jax.heads.ridge import RidgeHead
from fewshot_jax.heads.simpleshot import SimpleShotHead
from fewshot_jax.heads.tim import TimHead

HEADS = {
    "simpleshot": SimpleShotHead,
    "matching": MatchingHead,
    "ridge": RidgeHead,
    "lda": LdaHead,
    "logistic": LogisticHead,
    "finetune": FinetuneHead,
    "bd_cspn": BdCspnHead,
    "laplacian_shot": LaplacianShotHead,
    "tim": TimHead,
    "pt_map": PtMapHead,
}
every_head = pytest.mark.parametrize("head", [kind() for kind in HEADS.values()], ids=HEADS)
# The features outnumber the examples, or the examples the features.
both_spaces = pytest.mark.parametrize("width", [32, 6])

# Most tests share one shape, and so one compilation: unequal classes, a class with no example, and padding.
WAYS = 5
PRESENT = [0, 1, 3, 4]
LABELS = np.array([0, 0, PADDING, 1, 3, 3, 3, 3, 3, 3, PADDING, 4, 4, 4, 0, PADDING], np.int32)
REAL = LABELS != PADDING
TRUTH = np.repeat(PRESENT, 5)
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def episode(width=32, noise=0.5):
    random = np.random.default_rng(0)
    centres = random.normal(size=(WAYS, width)) + 0.5
    return [(centres[each] + noise * random.normal(size=(len(each), width))).astype("f4") for each in (LABELS, TRUTH)]


def classify(head, support, labels, queries, ways=WAYS):
    return head.logits(head.fit(support, labels, ways), queries)


@functools.partial(quick_jit, static_argnums=(0, 4))
def all_logits(head, support, labels, queries, ways=WAYS):
    return head.init_with_output(jax.random.key(0), support, labels, queries, ways, method=classify)[0]


def logits_of(head, support, queries):
    return np.asarray(all_logits(head, support, LABELS, queries))[:, PRESENT]


def probabilities_of(head, support, queries):
    return softmax(logits_of(head, support, queries), axis=1)


def assert_same_but_for_sharpness(ours, theirs, tolerance):
    ours, theirs = (each - each.mean(1, keepdims=True) for each in (ours, theirs))
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=tolerance)


@every_head
def test_clear_classes_are_told_apart_with_confidence(head):
    probabilities = probabilities_of(head, *episode(noise=0.3))
    np.testing.assert_array_equal(np.take(PRESENT, probabilities.argmax(1)), TRUTH)
    assert probabilities.max(1).min() > 0.7


@every_head
@pytest.mark.parametrize("factor", [2**-14, -1, 2**14])
def test_the_scale_and_sign_of_features_change_nothing(head, factor):
    support, queries = episode(noise=1.5)
    changed = probabilities_of(head, factor * support, factor * queries)
    np.testing.assert_allclose(changed, probabilities_of(head, support, queries), atol=1e-3)


@every_head
def test_padding_is_never_read(head):
    support, queries = episode()
    spoiled = np.where(REAL[:, None], support, np.float32("nan"))
    np.testing.assert_array_equal(logits_of(head, spoiled, queries), logits_of(head, support, queries))


@every_head
def test_degenerate_episodes_stay_finite(head):
    support, queries = episode()
    one_each = np.full_like(LABELS, PADDING)
    one_each[:WAYS] = range(WAYS)
    for labels in (LABELS, one_each, np.zeros_like(LABELS), np.full_like(LABELS, PADDING)):
        for change in (np.asarray, np.zeros_like, np.ones_like):
            assert np.isfinite(all_logits(head, change(support), labels, change(queries))).all()


@every_head
def test_only_a_transductive_head_reads_the_other_queries(head):
    support, queries = episode(noise=1.5)
    others = np.concatenate([queries[:1], queries[:0:-1] + 1])
    same = np.array_equal(logits_of(head, support, queries)[0], logits_of(head, support, others)[0])
    assert same != head.transductive


def test_matching_sums_the_attention_paid_to_each_class():
    support, queries = episode(noise=1.5)
    attention = softmax(MatchingHead.scale * normalize(queries) @ normalize(support[REAL]).T, axis=1)
    expected = attention @ np.eye(WAYS)[LABELS[REAL]][:, PRESENT]
    np.testing.assert_allclose(np.exp(logits_of(MatchingHead(), support, queries)), expected, atol=1e-5)


def standardized(support, queries):
    """As the linear heads see them: of length 1, then with variances that sum to 1 when each class counts equally."""
    support, weights = normalize(support[REAL].astype(float)), compute_sample_weight("balanced", LABELS[REAL])
    spread = np.sqrt(np.trace(np.cov(support.T, aweights=weights, bias=True)))
    return support / spread, normalize(queries) / spread, weights


@both_spaces
def test_ridge_agrees_with_scikit_learn(width):
    support, queries, weights = standardized(*episode(width))
    theirs = Ridge(RidgeHead.penalty).fit(support, np.eye(WAYS)[LABELS[REAL]][:, PRESENT], weights)
    assert_same_but_for_sharpness(logits_of(RidgeHead(), *episode(width)), theirs.predict(queries), 1e-3)


@both_spaces
@pytest.mark.filterwarnings("ignore:Only one sample")
def test_lda_agrees_with_scikit_learn(width):
    support, queries, _ = standardized(*episode(width))
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=LdaHead.shrinkage).fit(support, LABELS[REAL])
    with_equal_priors = theirs.decision_function(queries) - np.log(theirs.priors_)
    assert_same_but_for_sharpness(logits_of(LdaHead(), *episode(width)), with_equal_priors, 1e-3)


@pytest.mark.parametrize("width", [32, pytest.param(6, marks=pytest.mark.slow)])
def test_logistic_agrees_with_scikit_learn(width):
    support, queries, weights = standardized(*episode(width))
    theirs = LogisticRegression(alpha=LogisticHead.penalty, tol=1e-10).fit(support, LABELS[REAL], weights)
    assert_same_but_for_sharpness(logits_of(LogisticHead(), *episode(width)), theirs.decision_function(queries), 0.02)


def test_lda_with_one_example_a_class_is_the_nearest_example():
    support, queries = episode()
    labels = np.where(np.arange(len(LABELS)) < WAYS, np.arange(len(LABELS)), PADDING).astype(np.int32)
    nearness = normalize(queries) @ normalize(support[:WAYS]).T
    assert_same_but_for_sharpness(np.asarray(all_logits(LdaHead(), support, labels, queries)), nearness, 1e-3)


def test_pt_map_gives_each_class_an_equal_share_of_the_queries():
    support, queries = episode(noise=1.5)
    queries[5:8] = queries[:3]
    np.testing.assert_allclose(probabilities_of(PtMapHead(), support, queries).sum(0), 5, rtol=1e-3)


@pytest.mark.parametrize("head", [MatchingHead(), RidgeHead()], ids=["matching", "ridge"])
def test_gradients_reach_the_features_and_agree_with_finite_differences(head):
    support, queries = episode(noise=1.5)
    support[~REAL] = 0
    places = np.arange(len(TRUTH)), np.searchsorted(PRESENT, TRUTH)

    def loss(support):
        logits, _ = head.init_with_output(jax.random.key(0), support, LABELS, queries, method=classify)
        return -jax.nn.log_softmax(logits[:, PRESENT])[places].mean()

    gradient = np.asarray(quick_jit(jax.grad(loss))(support))
    step = 0.01 * gradient / np.linalg.norm(gradient)
    low, high = (
        -log_softmax(logits_of(head, each, queries), 1)[places].mean() for each in (support - step, support + step)
    )
    assert (high - low) / 2 == pytest.approx((gradient * step).sum(), rel=0.01)
    assert not gradient[~REAL].any()


@pytest.mark.slow
def test_ridge_learns_three_numbers_that_start_at_its_settings():
    head, (support, queries) = RidgeHead(penalty=2.0, scale=3.0, bias=-1.0), episode()
    variables = quick_jit(lambda: head.init(jax.random.key(0), support, LABELS, queries, method=classify))()
    assert variables["params"] == pytest.approx({"log_penalty": np.log(2), "log_scale": np.log(3), "bias": -1})
    slopes = quick_jit(jax.grad(lambda each: head.apply(each, support, LABELS, queries, method=classify)[0, 0]))
    assert all(abs(slope) > 1e-3 for slope in slopes(variables)["params"].values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "module", "limit"),
    [
        *[(kind(), examples, "_NUMBERS_AT_ONCE") for kind in (RidgeHead, LdaHead, LogisticHead, FinetuneHead)],
        (LaplacianShotHead(), laplacian_shot, "_QUERIES_AT_ONCE"),
    ],
)
def test_working_in_batches_changes_nothing(head, module, limit, monkeypatch):
    support, queries = episode(width=6)
    whole = probabilities_of(head, support, queries)
    monkeypatch.setattr(module, limit, 18)  # Leaves a last batch that is not full.
    batched = quick_jit(lambda: all_logits.__wrapped__(head, support, LABELS, queries))()  # Traced anew.
    np.testing.assert_allclose(softmax(np.asarray(batched)[:, PRESENT], axis=1), whole, atol=5e-3)


@pytest.mark.slow
@every_head
def test_one_example_and_one_query_are_enough(head):
    support, queries = episode()
    assert np.isfinite(all_logits(head, support[:1], LABELS[:1], queries[:1], 1)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ridge", "lda", "logistic"])
@pytest.mark.parametrize("width", [384, 1500])
def test_100_000_examples_of_5_000_classes_need_bounded_memory(name, width):
    def fit(features, labels):
        return HEADS[name]().init_with_output(jax.random.key(0), features, labels, 5000, method="fit")[0]

    shapes = jax.ShapeDtypeStruct((100_000, width), np.float32), jax.ShapeDtypeStruct((100_000,), np.int32)
    memory = jax.jit(fit).lower(*shapes).compile().memory_analysis()
    assert memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes < 2.7e9


@pytest.mark.slow
@pytest.mark.parametrize("head", [RidgeHead(), LdaHead(scale=1.0), LogisticHead()], ids=["ridge", "lda", "logistic"])
def test_many_examples_of_overlapping_classes_give_honest_probabilities(head):
    labels = np.arange(12_000) % 3
    features = np.eye(3, 16)[labels] + np.random.default_rng(0).normal(size=(len(labels), 16))
    probabilities = softmax(np.asarray(all_logits(head, features[::2], labels[::2], features[1::2], 3)), axis=1)
    accuracy = (probabilities.argmax(1) == labels[1::2]).mean()
    assert 0.55 < accuracy < 0.7
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.04)

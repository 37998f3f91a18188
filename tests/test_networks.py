import functools

import jax
import numpy as np
import pytest

from fewshot_jax.config.schema import ModelConfig
from fewshot_jax.layers import plain_forms
from fewshot_jax.models import CompareNetwork, PrototypeNetwork
from tests.helpers import randomised


def episode(size=28, channels=1):
    rng = np.random.default_rng(0)
    return (rng.integers(0, 256, (*lead, size, size, channels), np.uint8) for lead in [(3, 2), (4,)])


def scorer(network, support, queries, **options):
    with plain_forms():
        variables = randomised(jax.jit(network.init)(jax.random.key(0), support, queries))
    score = jax.jit(functools.partial(network.apply, variables, support, **options))
    return lambda queries: np.asarray(score(queries)[0])


@pytest.mark.parametrize(
    "network",
    [
        CompareNetwork(ModelConfig(width=8)),
        PrototypeNetwork(ModelConfig(encoder="residual", width=6, depth=1, metric="cosine", all_orientations=True)),
    ],
    ids=["compare", "prototype"],
)
def test_a_query_scores_the_same_alone_and_in_any_batch(network):
    support, queries = episode()
    score = scorer(network, support, queries)
    together = score(queries)
    assert np.ptp(together, axis=0).min() > 1e-3
    np.testing.assert_allclose(
        np.concatenate([score(query[None]) for query in queries]), together, rtol=1e-4, atol=1e-4
    )
    np.testing.assert_allclose(score(queries[[0, 0, 0, 2]])[3], together[2], rtol=1e-4, atol=1e-4)


def test_transductive_scores_depend_on_the_other_queries():
    support, queries = episode()
    with plain_forms():
        score = scorer(CompareNetwork(ModelConfig(width=8)), support, queries, transductive=True)
        assert np.abs(score(queries[[0, 0, 0, 2]])[3] - score(queries)[2]).max() > 1e-3


@pytest.mark.parametrize("pooling", ["antialiased", "plain"])
@pytest.mark.parametrize(("encoder", "size", "channels"), [("conv4", 12, 1), ("conv4", 84, 3), ("conv3", 33, 3)])
def test_any_size_and_colour_gives_a_score_for_each_query_and_class(encoder, size, channels, pooling):
    network = CompareNetwork(ModelConfig(encoder=encoder, pooling=pooling))
    (logits, _), _ = jax.eval_shape(network.init_with_output, jax.random.key(0), *episode(size, channels))
    assert logits.shape == (4, 3)


def test_a_stroke_model_reads_light_on_dark_and_low_contrast_alike():
    support, _ = episode()
    drawing = np.where(np.random.default_rng(1).random((28, 28, 1)) < 0.1, 0, 255).astype(np.uint8)
    queries = np.stack([drawing, 255 - drawing, drawing // 3 + 100, drawing[::-1]])
    with plain_forms():
        scores = scorer(PrototypeNetwork(ModelConfig(width=8, strokes=True)), support, queries)(queries)
    np.testing.assert_allclose(scores[1:3], scores[[0, 0]], rtol=1e-4)
    assert not np.allclose(scores[3], scores[0], rtol=1e-4)

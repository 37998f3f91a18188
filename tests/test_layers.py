import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from fewshot_jax.layers import ConvBlock, DualAttention, MaxPool, PairBlock, plain_forms
from fewshot_jax.layers.convolution import convolve
from tests.helpers import randomised


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def in_both_forms(function, *arguments):
    """The value and the gradients, in the CPU form and in the plain one."""

    @jax.jit
    def with_gradients(*arguments):
        value, pull_back = jax.vjp(function, *arguments)
        return value, pull_back(jax.tree.map(lambda each: jnp.asarray(normal(*each.shape, seed=9)), value))

    assert "optimization_barrier" in with_gradients.lower(*arguments).as_text()
    fast = with_gradients(*arguments)
    with plain_forms():
        assert "optimization_barrier" not in with_gradients.lower(*arguments).as_text()
        return fast, with_gradients(*arguments)


def assert_close(actual, expected, tolerance=1e-4):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(np.abs(theirs).max(), 1))


def reference_pool(maps, blur_size):
    height, width = maps.shape[:2]
    maxima = np.array([[maps[i : i + 2, j : j + 2].max((0, 1)) for j in range(width)] for i in range(height)])
    if blur_size is None:
        return maxima[: max(height - 1, 1) : 2, : max(width - 1, 1) : 2]
    taps = np.array([math.comb(blur_size - 1, index) for index in range(blur_size)]) / 2 ** (blur_size - 1)
    padded = np.pad(maxima, [((blur_size - 1) // 2, blur_size // 2)] * 2 + [(0, 0)] * 2, mode="reflect")

    def blurred(i, j):
        return np.einsum("i,j,ijbc->bc", taps, taps, padded[i : i + blur_size, j : j + blur_size])

    return np.array([[blurred(i, j) for j in range(0, width, 2)] for i in range(0, height, 2)])


@pytest.mark.parametrize(
    ("height", "width", "blur_size"),
    [(6, 6, 3), (11, 4, 3), (7, 8, 2), (9, 3, 5), (5, 5, 1), (1, 2, 3), (11, 6, None), (1, 3, None)],
)
def test_pooling_follows_the_formula_in_both_forms(height, width, blur_size):
    maps = normal(height, width, 2, 3)
    fast, plain = in_both_forms(lambda maps: MaxPool(blur_size).apply({}, maps), maps)
    assert_close(fast[0], reference_pool(maps, blur_size), 1e-6)
    assert_close(fast, plain, 1e-6)


def test_pooling_gives_a_tied_window_its_gradient_once():
    maps, scale, shift = np.round(normal(6, 6, 2, 3)), np.float32([1, -2, 0.5]), np.float32([0.25, 0.5, -0.25])
    fast, plain = in_both_forms(lambda *operands: MaxPool().apply({}, *operands, relu=True), maps, scale, shift)
    assert_close(fast[0], reference_pool(np.maximum(maps * scale + shift, 0), 3), 1e-6)
    assert_close(fast, plain, 1e-6)


def test_antialiased_pooling_changes_less_under_a_shift_than_plain_pooling():
    strokes = (np.random.default_rng(0).random((29, 28, 16, 1)) < 0.1).astype(np.float32)

    def change(blur_size):
        still, moved = (MaxPool(blur_size).apply({}, each) for each in (strokes[:-1], strokes[1:]))
        return np.linalg.norm(still - moved) / np.linalg.norm(still - still.mean())

    assert change(5) < change(3) < 0.75 * change(None)


@pytest.mark.parametrize(("height", "width", "padding"), [(13, 13, 0), (6, 6, 1), (3, 3, 1), (20, 7, 1), (1, 1, 1)])
def test_winograd_is_the_direct_convolution(height, width, padding):
    maps, kernel = normal(height, width, 2, 5), normal(3, 3, 5, 4, seed=1)
    padded = np.pad(maps, [(padding, padding)] * 2 + [(0, 0)] * 2)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(0, 1))
    fast, plain = in_both_forms(lambda maps, kernel: convolve(maps, kernel, padding), maps, kernel)
    assert_close(fast[0], np.einsum("hwbcij,ijcf->hwbf", windows, kernel))
    assert_close(fast, plain)


@pytest.mark.parametrize(("channels", "padding", "pool"), [(1, 0, MaxPool()), (3, 1, None), (6, 1, MaxPool(None))])
def test_a_block_trains_alike_in_both_forms(channels, padding, pool):
    block, maps = ConvBlock(4, padding, pool), normal(8, 7, 3, channels) + 1
    variables = randomised(jax.jit(lambda: block.init(jax.random.key(0), maps, True))())
    assert_close(*in_both_forms(lambda *inputs: block.apply(*inputs, True, mutable=["batch_stats"]), variables, maps))


def test_the_pair_block_is_a_block_on_maps_joined_by_channel():
    classes, queries = normal(6, 6, 3, 5) + normal(6, 6, 1, 5, seed=2), normal(6, 6, 4, 5, seed=1) + normal(6, 6, 1, 5)
    block = PairBlock(4, MaxPool())
    variables = randomised(jax.jit(lambda: block.init(jax.random.key(0), classes, queries, True))())
    joined = np.concatenate(np.broadcast_arrays(classes[:, :, None], queries[:, :, :, None]), -1).reshape(6, 6, 12, 10)
    with plain_forms():
        expected, statistics = ConvBlock(4, 1, MaxPool()).apply(variables, joined, True, mutable=["batch_stats"])
    fast, plain = in_both_forms(
        lambda *inputs: block.apply(*inputs, True, mutable=["batch_stats"]), variables, classes, queries
    )
    assert_close(fast[0], (expected.reshape(3, 3, 4, 3, 4), statistics))
    assert_close(fast, plain)


class AttentionTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_it_starts_as_twice_its_input_and_follows_equations_6_and_7(self):
        maps, attend = normal(3, 2, 2, 4), self.variant(DualAttention().apply)
        variables = DualAttention().init(jax.random.key(0), maps)
        assert_close(attend(variables, maps), 2 * maps)

        variables = randomised(variables)
        position, channel = variables["params"]["position"], variables["params"]["channel"]
        for index in range(2):
            a = maps[:, :, index].reshape(6, 4).T
            b = position["project"]["kernel"].T @ a + position["project"]["bias"][:, None]
            expected = position["gate"] * b @ softmax(b.T @ b, axis=0) + channel["gate"] * softmax(a @ a.T, axis=1) @ a
            assert_close(attend(variables, maps)[:, :, index].reshape(6, 4).T, expected + 2 * a)


@pytest.mark.parametrize("blur_size", [None, 3])
def test_a_diverged_channel_is_not_hidden_by_pooling(blur_size):
    maps, scale = np.ones((5, 5, 2, 2), np.float32), np.float32([np.nan, 1])
    pooled = np.asarray(MaxPool(blur_size).apply({}, maps, scale, relu=True))
    assert np.isnan(pooled[..., 0]).all() and np.allclose(pooled[..., 1], 1)

import collections

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from fewshot_jax.config.schema import AugmentConfig, DataConfig, EpisodeConfig
from fewshot_jax.data.augment import augment
from fewshot_jax.data.episodes import class_table, sample_distinct
from fewshot_jax.data.sources import load_splits
from fewshot_jax.training.feed import draw_rows
from tests.helpers import image_set

SHAPE = EpisodeConfig(ways=4, shots=1, queries=2)


def draw(images, shape=SHAPE, seed=0, first=0, steps=50):
    rows, _ = draw_rows(np.uint32(seed), np.int32(first), class_table(images, shape, "test"), shape, steps, 1)
    return np.asarray(rows)[:, 0]


def test_every_ordered_choice_is_equally_likely():
    choices = collections.Counter(map(tuple, sample_distinct(jax.random.key(0), np.full(12_000, 5), 3).tolist()))
    assert len(choices) == 5 * 4 * 3
    assert all(len(set(choice)) == 3 and max(choice) < 5 for choice in choices)
    assert chisquare(list(choices.values())).pvalue > 0.01


@given(counts=st.lists(st.integers(3, 6), min_size=6, max_size=6), seed=st.integers(0, 2**32 - 1))
def test_episodes_hold_distinct_images_of_distinct_classes_of_any_size(counts, seed):
    images = image_set(counts)
    rows = draw(images, seed=seed)
    labels = images.labels[rows]
    assert (labels == labels[..., :1]).all()
    assert all(len(set(episode[:, 0])) == 4 for episode in labels)
    assert all(len(set(episode.ravel())) == 12 for episode in rows)
    assert set(rows.ravel()) == set(range(sum(counts)))


def test_an_episode_depends_on_the_seed_and_the_step_alone():
    images = image_set([5] * 6)
    np.testing.assert_array_equal(draw(images, first=20)[:30], draw(images)[20:])
    assert (draw(images, seed=1) != draw(images)).any()


def test_grouped_episodes_take_equally_many_classes_from_each_group():
    images = image_set([3] * 8, ["a/1", "b/1", "a/2", "b/2", "b/3", "c/1", "d/1", "d/2"])
    rows = draw(images, EpisodeConfig(ways=4, queries=1, groups=2))
    groups = np.array(images.groups)[images.labels[rows[..., 0]]]
    assert (groups[:, 0] == groups[:, 1]).all() and (groups[:, 2] == groups[:, 3]).all()
    assert (groups[:, 0] != groups[:, 2]).all()
    assert set(groups.ravel()) == {"a", "b", "d"}


def assert_sampled_parts_share_no_class(splits):
    names = np.array(splits.all.names)[splits.all.labels]
    train, validation, test = (
        set(names[draw(part)].ravel()) for part in (splits.train, splits.validation, splits.test)
    )
    assert min(map(len, (train, validation, test))) >= 4
    assert not (train & validation or train & test or validation & test)


def test_sampled_episodes_of_the_three_parts_share_no_character():
    assert_sampled_parts_share_no_class(load_splits(DataConfig(source="glyphs"), 5))


@pytest.mark.slow
@pytest.mark.parametrize("split", ["shuffled", "vinyals"])
def test_sampled_omniglot_episodes_share_no_character(real_data, split):
    real_data("omniglot")
    assert_sampled_parts_share_no_class(load_splits(DataConfig(split=split), 5))


@pytest.mark.parametrize(("orientation", "expected"), [("episode", 4), ("classes", 8)])
def test_orientations_are_rotations_or_also_mirrors_and_hold_within_a_class(orientation, expected):
    image = np.arange(9, dtype=np.uint8).reshape(3, 3, 1)
    views = [np.rot90(each, turns).tobytes() for each in (image, image[::-1]) for turns in range(4)]
    episode, config = np.broadcast_to(image, (2, 2, 3, 3, 1)), AugmentConfig(orientation=orientation)
    turned = np.asarray(jax.vmap(lambda key: augment(key, episode, config))(jax.random.split(jax.random.key(0), 60)))
    assert {each.tobytes() for each in turned[:, 0, 0]} == set(views[:expected])
    assert (turned[:, :, 0] == turned[:, :, 1]).all()
    assert (turned[:, 0] == turned[:, 1]).all() == (orientation == "episode")


def test_a_shift_moves_ink_by_up_to_its_share_of_the_size():
    episode = np.zeros((1, 200, 20, 20, 1), np.uint8)
    episode[:, :, 10, 10] = 1
    moved = np.asarray(jax.jit(augment, static_argnums=2)(jax.random.key(0), episode, AugmentConfig(shift=0.1)))[0]
    offsets = moved.sum((2, 3)) @ np.arange(20) - 10
    assert 1.8 < -offsets.min() <= 2 and 1.8 < offsets.max() <= 2

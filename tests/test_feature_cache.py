"""Features are kept by content, within a bound, and never served wrong."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fewshot_jax.encoders.cache import LIMIT_VARIABLE, FeatureCache
from fewshot_jax.errors import UserError


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Gives an empty cache folder's files when called."""
    monkeypatch.setenv("FEWSHOT_JAX_CACHE", str(tmp_path))
    return lambda: sorted(tmp_path.glob("features/*/*"))


def image(number):
    return np.full((4, 6), number, np.uint16)


def test_an_entry_is_found_only_by_its_own_content_and_computation(entries):
    FeatureCache(["one"]).put(image(1), np.float16([1, 2]))
    np.testing.assert_array_equal(FeatureCache(["one"]).get(image(1)), np.float16([1, 2]), strict=True)
    assert FeatureCache(["other"]).get(image(1)) is None
    assert FeatureCache(["one"]).get(image(1).T) is None
    assert FeatureCache(["one"]).get(image(2)) is None


@pytest.mark.parametrize("damage", [lambda own, _: own[:-1], lambda own, _: own[:-1] + b"x", lambda _, other: other])
def test_a_damaged_entry_is_missing_until_it_is_put_again(entries, damage):
    cache = FeatureCache([])
    cache.put(image(1), np.ones(9))
    (own,) = entries()
    cache.put(image(2), np.zeros(9))
    (other,) = set(entries()) - {own}
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    assert cache.get(image(1)) is None
    cache.put(image(1), np.ones(9))
    assert cache.get(image(1)).sum() == 9


def test_the_entry_used_longest_ago_makes_room(entries, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "1")
    cache, third_of_it = FeatureCache([], subfolders=1), np.zeros(300_000, np.uint8)
    for number in range(3):
        cache.put(image(number), third_of_it)
    for file in entries():
        os.utime(file, (0, 0))
    cache.get(image(0))
    cache.get(image(2))
    cache.put(image(3), third_of_it)
    assert [cache.get(image(number)) is not None for number in range(4)] == [True, False, True, True]


def test_a_limit_of_zero_keeps_nothing_and_leaves_what_others_kept(entries, monkeypatch):
    first, second = np.zeros(3), np.ones(3)
    FeatureCache(["a"]).put(first, second)
    with monkeypatch.context() as patch:
        patch.setenv(LIMIT_VARIABLE, "0")
        for number in range(1000):  # Enough to reach every subfolder.
            FeatureCache(["a"]).put(second + number, first)
    assert FeatureCache(["a"]).get(second) is None
    np.testing.assert_array_equal(FeatureCache(["a"]).get(first), second)


def test_writers_side_by_side_keep_the_bound_and_read_nothing_wrong(entries, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "1")

    def work(seed):
        cache, hits = FeatureCache([], subfolders=2), 0
        for number in np.random.default_rng(seed).integers(0, 30, 100):
            if (found := cache.get(image(number))) is None:
                cache.put(image(number), np.full(10_000, number))
            else:
                hits += 1
                assert found.tolist() == [number] * 10_000
        return hits

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))) > 0
    assert 0 < sum(file.stat().st_size for file in entries()) <= 10**6


def test_a_cache_that_cannot_be_written_only_costs_time(entries, tmp_path):
    (tmp_path / "features").touch()
    FeatureCache([]).put(image(1), np.ones(2))
    assert FeatureCache([]).get(image(1)) is None


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "2GB")
    with pytest.raises(UserError, match="whole number of megabytes"):
        FeatureCache([])

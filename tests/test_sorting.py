import os
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fewshot_jax.errors import UserError
from fewshot_jax.inference.output import Row
from fewshot_jax.inference.sorting import folder_names, sort_photos
from tests.helpers import snapshot

CLASSIFIER = SimpleNamespace(classes_=np.array(["cat", "dog"]))
CAT, DOG = ("cat", 0.9, True), ("dog", 0.9, True)


@pytest.fixture
def sort(tmp_path):
    """Sorts files, given as {name: (content, answer)}, and returns all that the folder then holds."""

    def sort(photos):
        for name, (content, _) in photos.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        rows = [Row(name, *answer) for name, (_, answer) in photos.items()]
        copies = sort_photos(tmp_path / "out", CLASSIFIER, [tmp_path / name for name in photos], rows)
        assert len(set(copies)) == len(photos)
        for copy, (name, (content, _)) in zip(copies, photos.items(), strict=True):
            assert copy.read_text() == (tmp_path / name).read_text() == content
        files = (tmp_path / "out").glob("*/[!.]*")
        return {file.relative_to(tmp_path / "out").as_posix(): file.read_text() for file in files}

    return sort


def test_unknown_and_unsure_photos_go_apart_and_no_names_collide(sort):
    photos = {
        "a/1.jpg": ("one", CAT),
        "b/1.JPG": ("two", CAT),
        "c/1.jpg": ("one", CAT),
        "d/1 (2).jpg": ("three", CAT),
        "a/2.jpg": ("four", ("dog", 0.6, True)),
        "a/3.jpg": ("five", ("dog", 0.99, False)),
    }
    assert sort(photos) == {
        "cat/1.jpg": "one",
        "cat/1 (2).JPG": "two",
        "cat/1 (3).jpg": "one",
        "cat/1 (2) (2).jpg": "three",
        "_unsure/2.jpg": "four",
        "_unknown/3.jpg": "five",
    }


def test_sorting_again_changes_nothing_but_the_place_of_a_photo_with_a_new_answer(sort, tmp_path):
    photos = {"a/1.jpg": ("one", CAT), "b/1.jpg": ("two", CAT)}
    sort(photos)
    before = snapshot(tmp_path)
    sort(photos)
    assert snapshot(tmp_path) == before
    assert sort(photos | {"b/1.jpg": ("two", DOG)}) == {"cat/1.jpg": "one", "dog/1.jpg": "two"}


def test_an_earlier_batch_and_the_users_own_files_stay(sort, tmp_path):
    sort({"card/1.jpg": ("monday", CAT), "card/2.jpg": ("plain", CAT)})
    (tmp_path / "out/cat/2.jpg").write_text("retouched")
    (tmp_path / "out/mine").mkdir()
    (tmp_path / "out/mine/2.jpg").write_text("plain")
    assert sort({"card/1.jpg": ("tuesday", CAT), "card/2.jpg": ("plain", DOG)}) == {
        "cat/1.jpg": "monday",
        "cat/1 (2).jpg": "tuesday",
        "cat/2.jpg": "retouched",
        "mine/2.jpg": "plain",
        "dog/2.jpg": "plain",
    }


def test_an_earlier_copy_that_is_sorted_itself_is_an_original(sort):
    sort({"a/1.jpg": ("one", CAT)})
    assert sort({"out/cat/1.jpg": ("one", DOG)}) == {"cat/1.jpg": "one", "dog/1.jpg": "one"}


@given(st.lists(st.text(max_size=4), unique=True, max_size=5))
@example(["..", ".", "", "/etc", "a/b", "a\\b", "a_b", "C:", "NUL", "com1.txt", "x.", "x ", "\0", "é" * 300, "\udc80"])
@example(["Cat", "cat", "_unknown", "_Unsure", "caf\u00e9", "cafe\u0301", 1, "1", None, (1, 2)])
def test_any_label_gets_a_folder_of_its_own(labels):
    names = list(folder_names(labels).values())
    assert len({name.casefold() for name in [*names, "_unknown", "_unsure"]}) == len(labels) + 2
    for name in names:
        assert 0 < len(os.fsencode(name)) <= 255 and name.isprintable() and not set(name) & set('<>:"/\\|?*')
        assert name == name.strip(". ") and name.split(".")[0].upper() not in ("NUL", "COM1")


def test_an_ordinary_label_is_its_folders_name():
    assert list(folder_names(["sea horse", "2024_01", "猫", 7]).values()) == ["sea horse", "2024_01", "猫", "7"]


def test_arrays_cannot_be_sorted(tmp_path):
    with pytest.raises(UserError, match="Only files"):
        sort_photos(tmp_path, CLASSIFIER, [np.zeros((4, 4))])

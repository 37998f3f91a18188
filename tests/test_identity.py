"""An image is known by its content, in the reader, in splits and in the guard against leaks."""

import hashlib
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from fewshot_jax.config.registry import DATASETS
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data import identity
from fewshot_jax.data.arrays import load_arrays
from fewshot_jax.data.cache import digest
from fewshot_jax.data.identity import image_identities, image_identity, read_identified
from fewshot_jax.data.inputs import image_list
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.data.sources import load_splits
from fewshot_jax.errors import UserError
from tests.helpers import pattern, write_classes

NOISE = np.random.default_rng(0).integers(0, 256, (520, 600, 3), np.uint8)


def load(folder, **settings):
    return load_splits(DataConfig(**{"source": str(folder), "size": 16} | settings), 2)


def test_one_picture_has_one_identity_however_it_is_held(tmp_path):
    grey = pattern(0, 0)
    picture, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    picture.rotate(90).save(tmp_path / "turned.png", exif=exif)
    for name in ("a.png", "b.bmp", "c.tif", "d.webp", "e.gif"):
        picture.save(tmp_path / name, lossless=True)
    forms = [*tmp_path.iterdir(), picture, picture.convert("RGBA"), grey, grey / 255, jnp.asarray(grey)[None]]
    assert len(set(image_identities(forms))) == 1


def test_one_pixel_one_channel_or_the_shape_makes_another_picture():
    changed = NOISE.copy()
    changed[-1, -1, 2] ^= 1
    pictures = [NOISE, changed, NOISE[..., 0], NOISE.reshape(600, 520, 3), NOISE[::-1]]
    assert len(set(image_identities(pictures))) == len(pictures)


def test_a_jpegs_identity_ignores_the_size_that_it_is_read_at(tmp_path):
    Image.fromarray(NOISE).save(tmp_path / "a.jpg")
    identities = {read_identified(tmp_path / "a.jpg", DataConfig(size=size))[1] for size in (16, 200, 518)}
    assert identities == {image_identity(np.asarray(Image.open(tmp_path / "a.jpg")))}


def test_a_large_files_copy_is_not_decoded_again_unless_the_cache_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSHOT_JAX_CACHE", str(tmp_path / "cache"))
    Image.fromarray(NOISE).save(tmp_path / "a.bmp")
    shutil.copy(tmp_path / "a.bmp", tmp_path / "b.bmp")
    first = image_identity(tmp_path / "a.bmp")
    with monkeypatch.context() as patch:
        patch.setattr(identity, "opened", None)
        assert image_identity(tmp_path / "b.bmp") == first
    (note,) = (each for each in (tmp_path / "cache").rglob("*") if each.is_file())
    note.write_bytes(b"\xff")
    assert image_identity(tmp_path / "b.bmp") == first == image_identity(NOISE)


def test_a_copy_counts_once_and_changes_no_row(tmp_path):
    clean = load(write_classes(tmp_path, [10, 10]), split="images")
    for index in range(7):
        Image.fromarray(pattern(0, index)).convert("RGB").save(tmp_path / "class00" / f"copy{index}.bmp")
    copied = load(tmp_path, split="images")
    np.testing.assert_array_equal(copied.all.images, clean.all.images)
    np.testing.assert_array_equal(copied.test.rows, clean.test.rows)


def test_one_image_under_two_labels_is_refused_with_both_files(tmp_path):
    write_classes(tmp_path, [3, 3])
    Image.fromarray(pattern(0, 1)).save(tmp_path / "class01" / "other.bmp")
    with pytest.raises(UserError, match=r"class00.1\.png.*class01.other\.bmp.*same image"):
        load(tmp_path)


def test_identities_follow_their_rows_through_every_cut(tmp_path):
    splits = load(write_classes(tmp_path, [12, 20, 11]), split="images", images_per_class=5)
    for part in (splits.train, splits.validation, splits.test.select([0, 2]), splits.all):
        expected = [int(image_identity(part.images[row])[:16], 16) for row in part.rows]
        assert part.row_identities.tolist() == expected


def test_the_same_images_are_held_out_at_any_size(tmp_path):
    small, large = (load(write_classes(tmp_path, [20, 20]), split="images", size=size) for size in (12, 24))
    np.testing.assert_array_equal(small.test.row_identities, large.test.row_identities)
    TrainedOn.of(small).refuse_overlap(large.test, True)


def test_runs_of_version_2_keep_their_rows_and_digests(tmp_path):
    write_classes(tmp_path, [6])
    checksums = sorted(hashlib.sha256(pattern(0, variant).tobytes()).digest() for variant in range(6))
    stored = load(tmp_path, version=2).all
    assert [hashlib.sha256(image.tobytes()).digest() for image in stored.images] == checksums
    assert stored.digests == load(tmp_path).all.digests == [digest(checksums)]


def test_validation_images_that_were_trained_on_are_refused(tmp_path):
    trained_on = TrainedOn.of(load(write_classes(tmp_path, [20, 20]), split="images", train_on_validation=True))
    splits = load(tmp_path, split="images")
    trained_on.refuse_overlap(splits.test, True)
    with pytest.raises(UserError, match="trained on 4 of the images"):
        trained_on.refuse_overlap(splits.validation, True)


def test_one_trained_image_is_found_under_another_name_at_another_size(tmp_path):
    splits = load(write_classes(tmp_path / "old", [3] * 6))
    trained_on = TrainedOn.model_validate_json(TrainedOn.of(splits).model_dump_json())
    new = write_classes(tmp_path / "new", [3, 3], first_label=10)
    trained_on.refuse_overlap(load(new, size=20).all, False)
    shutil.copy(tmp_path / "old" / splits.train.names[0] / "0.png", new / "class11" / "stray.png")
    with pytest.raises(UserError, match=r"1 of the images.*class11"):
        trained_on.refuse_overlap(load(new, size=20).all, False)
    assert trained_on.has_seen(image_identities(sorted((new / "class11").iterdir()))).tolist() == [False] * 3 + [True]


def test_a_header_without_images_still_guards_by_class(tmp_path):
    splits = load(write_classes(tmp_path, [10, 10]), split="images")
    older = TrainedOn(**TrainedOn.of(splits).model_dump(exclude={"images"}))
    older.refuse_overlap(splits.test, True)
    with pytest.raises(UserError, match="2 of the classes"):
        older.refuse_overlap(load(write_classes(tmp_path, [11, 10]), split="images").test, True)


class Tensor:
    """As PyTorch's, it must be detached before NumPy may read it."""

    def __init__(self, array):
        self.array, self.dtype = array, array.dtype

    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad")

    def detach(self):
        return self

    def cpu(self):
        return self.array


BATCH = np.stack([pattern(label, variant) for label in range(6) for variant in range(2)])


@pytest.mark.parametrize(
    "images",
    [
        BATCH,
        BATCH[..., None],
        jnp.asarray(BATCH),
        Tensor(BATCH[:, None].repeat(3, 1) / 255),
        dict(enumerate(BATCH)).values(),
    ],
    ids=["grey", "channels last", "jax", "tensor", "view"],
)
def test_any_batch_gives_the_splits_of_a_folder_of_its_images(tmp_path, images):
    labels = (f"class{index // 2:02}" for index in range(12))
    held = load_arrays(images, labels, DataConfig(source="own", size=16), 2)
    folder = load(write_classes(tmp_path, [2] * 6))
    np.testing.assert_array_equal(held.all.images, folder.all.images)
    assert held.test.names == folder.test.names


def test_a_registered_dataset_may_bring_its_own_split_and_labels_in_a_column(monkeypatch):
    labels, parts = np.arange(12.0)[:, None] // 2, ["train"] * 8 + ["val"] * 2 + ["test"] * 2
    monkeypatch.setitem(DATASETS, "own", lambda: (BATCH, labels, parts))
    assert load("own", split="none").train.names == list("012345")
    splits = load("own")
    assert [part.names for part in (splits.train, splits.validation, splits.test)] == [list("0123"), ["4"], ["5"]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (range(11), "12 images but 11 labels"),
        ([*range(11), np.nan], "Image 11 needs one label"),
        (np.eye(12), "one label"),
    ],
)
def test_missing_labels_are_refused(labels, message):
    with pytest.raises(UserError, match=message):
        load_arrays(BATCH, labels, DataConfig(), 2)


@pytest.mark.parametrize(
    "lone",
    ["a.png", Image.new("L", (8, 8)), BATCH[0], NOISE, NOISE.transpose(2, 0, 1), jnp.zeros((8, 8, 1)), Tensor(NOISE)],
    ids=lambda lone: type(lone).__name__,
)
def test_a_lone_image_is_refused(lone):
    with pytest.raises(UserError, match="Give a list of images"):
        image_list(lone)


def test_three_labels_tell_that_an_array_is_three_images_and_a_column_is_its_paths():
    assert len(image_list(BATCH[:3], count=3)) == 3
    assert image_list(np.array([["a.png"], ["b.png"]], object)) == ["a.png", "b.png"]

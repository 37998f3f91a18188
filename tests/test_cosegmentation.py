import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from fewshot_jax import CoSegmenter
from fewshot_jax.cli import segment
from fewshot_jax.config import load_config
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.coseg import FOLDS, load_groups
from fewshot_jax.errors import UserError
from fewshot_jax.inference.mask_files import mask_names
from fewshot_jax.segmentation.masks import mask_scores, refine
from fewshot_jax.training import train
from tests.helpers import first_state, snapshot, weights

COLOURS = np.array([[r, g, b] for r in (0, 255) for g in (0, 128, 255) for b in (0, 255)], np.uint8)


def scene(group, variant):
    """A square of the group's colour on grey noise, and its mask."""
    rng = np.random.default_rng([group, variant])
    photo, mask = rng.integers(100, 150, (40, 56, 1), np.uint8).repeat(3, 2), np.zeros((40, 56), bool)
    top, left = rng.integers(4, 16), rng.integers(6, 24)
    mask[top : top + 20, left : left + 26] = True
    photo[mask] = COLOURS[group]
    return photo, mask


def write_groups(folder):
    """Masks are 1-bit, 0/1 and 0/255 in turn."""
    for group in range(12):
        for kind in ("images", "ground_truth"):
            (folder / kind / f"group{group}").mkdir(parents=True)
        for variant in range(3):
            photo, mask = scene(group, variant)
            Image.fromarray(photo).save(folder / "images" / f"group{group}" / f"{variant}.JPG", quality=95)
            stored = [mask, np.uint8(mask), np.uint8(mask) * 255][variant]
            Image.fromarray(stored).save(folder / "ground_truth" / f"group{group}" / f"{variant}.png")
    return folder


def small_config(source):
    settings = {"data.source": source, "data.size": 56, "data.channels": 3, "model.encoder": "conv4", "model.depth": 1}
    sizes = {"model.width": 12, "model.attention": False, "model.pooling": "plain", "train.steps": 400}
    return load_config("coseg_icoseg", settings | sizes | {"train.learning_rate": 0.01, "eval.episodes": 20})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coseg")
    train(small_config(write_groups(folder / "data")), folder / "run")
    return folder / "run"


def test_masks_of_each_kind_read_alike(tmp_path):
    groups = load_groups(DataConfig(channels=3, source=str(write_groups(tmp_path))), 4).all
    for variant in range(3):
        np.testing.assert_array_equal(groups.mask(variant), scene(0, variant)[1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "group3/1.png is missing"),
        (Image.new("1", (9, 8)).save, "group3/1.png is 9×8, but its photo is 56×40"),
    ],
)
def test_a_missing_or_misfit_mask_is_named(tmp_path, spoil, message):
    spoil(write_groups(tmp_path) / "ground_truth" / "group3" / "1.png")
    with pytest.raises(UserError, match=message):
        load_groups(DataConfig(channels=3, source=str(tmp_path)), 4)


def test_mask_scores_are_those_of_their_definitions():
    predicted, truth = np.array([[1, 1, 1, 0, 0]], bool), np.array([[0, 0, 1, 1, 0]], bool)
    assert mask_scores(predicted, truth) == {"jaccard": 1 / 4, "precision": 1 / 3, "pixel_accuracy": 2 / 5}
    assert mask_scores(~truth & truth, truth)["precision"] == 0


def test_refinement_moves_a_coarse_edge_to_the_photos_own():
    rows, columns = np.indices((112, 112))
    disc = np.hypot(rows - 50, columns - 61) < 22
    coarse = disc.reshape(8, 14, 8, 14).mean((1, 3)) > 0.5
    refined = np.asarray(refine(np.float32(coarse.ravel()), np.uint8(disc[..., None] * [200, 0, 0]))) > 0.5
    assert (
        mask_scores(refined, disc)["jaccard"] > mask_scores(coarse.repeat(14, 0).repeat(14, 1), disc)["jaccard"] + 0.1
    )


def test_no_two_photos_share_a_mask_name():
    photos = [Path(name) for name in ("a.jpg", "A.png", "a.jpg.tiff", "b.jpg", "sub/b.jpg")]
    assert [str(name) for name in mask_names(photos)] == ["a.jpg.2.png", "A.png.png", "a.jpg.png", "b.png", "sub/b.png"]


def test_it_trains_end_to_end_with_a_small_encoder(trained):
    assert json.loads((trained / "result.json").read_text())["jaccard"] > 0.6
    initial = first_state(load_config(trained / "config.yaml"), np.zeros((1, 56, 56, 4), np.uint8))
    for part in ("encoder", "objects", "decoder", "metric", "decision"):
        before, after = (jax.tree.leaves(each["params"][part])[-1] for each in (initial.variables, weights(trained)))
        assert np.abs(after - before).max() > 0.01


def test_the_command_writes_upright_masks_and_leaves_its_inputs(trained, tmp_path, capsys):
    photos, exif = tmp_path / "photos", Image.Exif()
    photos.mkdir()
    exif[0x0112] = 6
    Image.fromarray(scene(1, 7)[0]).rotate(90, expand=True).save(photos / "turned.jpg", exif=exif)
    Image.fromarray(scene(1, 7)[0]).resize((112, 80)).save(photos / "large.png")
    before, arguments = snapshot(photos), [str(photos), "--model", str(trained), "--cutouts", "--out"]
    assert segment.main([*arguments, str(photos)]) == 2
    for _ in range(2):  # The second time, the first time's masks lie among the photos.
        assert segment.main([*arguments, str(photos / "masks")]) == 0
    assert before.items() < snapshot(photos).items()
    assert {each.name for each in (photos / "masks").iterdir()} == {
        "turned.png",
        "large.png",
        "overlays.jpg",
        "cutouts",
    }
    mask = np.asarray(Image.open(photos / "masks" / "turned.png"))
    assert mask_scores(mask == 255, scene(1, 7)[1])["jaccard"] > 0.6
    np.testing.assert_array_equal(np.asarray(Image.open(photos / "masks" / "cutouts" / "turned.png"))[..., 3], mask)
    assert Image.open(photos / "masks" / "large.png").size == (112, 80)
    with pytest.raises(UserError, match="from 2 to"):
        CoSegmenter(trained).segment([photos / "large.png"])


@pytest.mark.slow
def test_icosegs_splits_keep_subjects_apart(real_data):
    real_data("icoseg")
    splits = load_groups(DataConfig(channels=3, source="icoseg", size=56), 4)
    assert (len(splits.test.names), splits.test.counts.sum(), len(splits.all.names)) == (8, 154, 38)
    folds = [load_groups(DataConfig(channels=3, source="icoseg", size=56, fold=fold), 4) for fold in range(FOLDS)]
    assert sorted(name for fold in folds for name in fold.test.names) == sorted(splits.all.names)
    assert not any(set(each.train.groups) & set(each.test.groups) for each in [splits, *folds])


@pytest.fixture
def icoseg_photos(real_data, tmp_path):
    """Gives a group's first photos and masks, by the start of its name."""
    shutil.unpack_archive(real_data("icoseg/CMU_Cornell_iCoseg_dataset.zip"), tmp_path)

    def read(start, count):
        files = sorted(tmp_path.glob(f"*/images/{start}*/*.jpg"))[:count]
        masks = [file.parents[2] / "ground_truth" / file.parent.name / f"{file.stem}.png" for file in files]
        return [
            [np.asarray(Image.open(each).resize((400, 300))) for each in pair]
            for pair in zip(files, masks, strict=True)
        ]

    return read


@pytest.mark.slow
def test_the_partners_decide_which_of_two_objects_is_cut_out(icoseg_photos):
    geese, cars, segmenter = icoseg_photos("022", 6), icoseg_photos("015", 6), CoSegmenter()
    # The first car would cover under 2% of its composed picture, which is too little to be found.
    for (goose, goose_mask), (car, car_mask) in zip(geese[1:3], cars[1:3], strict=True):
        both, nothing = np.hstack([goose, car]), np.zeros_like(goose_mask)
        objects = np.hstack([goose_mask, nothing]), np.hstack([nothing, car_mask])
        for partners, (wanted, other) in ((geese, objects), (cars, objects[::-1])):
            mask = segmenter.segment([both, *(photo for photo, _ in partners[3:])])[0]
            assert mask_scores(mask, wanted)["jaccard"] > 0.5 and mask[other].mean() < 0.1


@pytest.mark.slow
def test_a_photo_without_the_groups_object_gets_an_empty_mask(icoseg_photos):
    results = list(CoSegmenter().stream(photo for photo, _ in icoseg_photos("022", 4) + icoseg_photos("015", 1)))
    assert [each.found for each in results] == [bool(each.mask.any()) for each in results] == [True] * 4 + [False]

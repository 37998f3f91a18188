"""iCoseg's splits, and the ready segmenter on its photos."""

import shutil

import numpy as np
import pytest
from PIL import Image

from fewshot_jax import CoSegmenter
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.coseg import FOLDS, load_groups
from fewshot_jax.segmentation.masks import mask_scores

pytestmark = pytest.mark.slow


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


def test_the_partners_decide_which_of_two_objects_is_cut_out(icoseg_photos):
    geese, cars, segmenter = icoseg_photos("022", 6), icoseg_photos("015", 6), CoSegmenter()
    # The first car would cover under 2% of its composed picture, which is too little to be found.
    for (goose, goose_mask), (car, car_mask) in zip(geese[1:3], cars[1:3], strict=True):
        both, nothing = np.hstack([goose, car]), np.zeros_like(goose_mask)
        objects = np.hstack([goose_mask, nothing]), np.hstack([nothing, car_mask])
        for partners, (wanted, other) in ((geese, objects), (cars, objects[::-1])):
            mask = segmenter.segment([both, *(photo for photo, _ in partners[3:])])[0]
            assert mask_scores(mask, wanted)["jaccard"] > 0.5 and mask[other].mean() < 0.1


def test_a_photo_without_the_groups_object_gets_an_empty_mask(icoseg_photos):
    results = list(CoSegmenter().stream(photo for photo, _ in icoseg_photos("022", 4) + icoseg_photos("015", 1)))
    assert [each.found for each in results] == [bool(each.mask.any()) for each in results] == [True] * 4 + [False]


def test_an_example_says_which_objects_are_meant_and_by_which_labels(icoseg_photos, tmp_path):
    geese, cars, segmenter = icoseg_photos("022", 3), icoseg_photos("015", 3), CoSegmenter()
    (example, example_labels), (photo, labels) = (
        (np.hstack([goose, car]), np.hstack([np.uint8(goose_mask > 0) * 3, np.uint8(car_mask > 0) * 7]))
        for (goose, goose_mask), (car, car_mask) in zip(geese[1:], cars[1:], strict=True)
    )
    [both] = segmenter.segment([photo], [(example, example_labels)])
    assert np.unique(both).tolist() == [0, 3, 7]
    for label in (3, 7):
        assert mask_scores(both == label, labels == label)["jaccard"] > 0.7
        box = Image.fromarray(example_labels == label).getbbox()
        for given in (example_labels == label, box):
            [mask] = segmenter.segment([photo], [(example, given)])
            assert mask_scores(mask, labels == label)["jaccard"] > 0.7
    [stranger] = segmenter.stream([icoseg_photos("020", 1)[0][0]], [(example, example_labels)])
    assert not stranger.found and not stranger.labels.any()


def test_real_subjects_are_told_apart_and_edges_hold_in_a_large_photo(icoseg_photos):
    pairs = icoseg_photos("022", 4) + icoseg_photos("015", 3)
    photos = [Image.fromarray(photo).resize((2800, 2100)) for photo, _ in pairs]
    results = list(CoSegmenter().stream(photos))
    assert [each.subject for each in results] == [0] * 4 + [1] * 3
    scores = [
        mask_scores(each.mask[3::7, 3::7], pair[1] > 0)["jaccard"] for each, pair in zip(results, pairs, strict=True)
    ]
    assert np.mean(scores) > 0.8


def test_the_ready_model_runs_in_int8_and_finds_the_masks_of_float32(icoseg_photos):
    photos = [photo for photo, _ in icoseg_photos("022", 3)]
    default, rounded, exact = (
        np.stack(CoSegmenter(precision=each).segment(photos)) for each in (None, "int8", "float32")
    )
    np.testing.assert_array_equal(default, rounded)
    assert 0.95 < mask_scores(rounded, exact)["jaccard"] < 1

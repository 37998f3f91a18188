import jax
import numpy as np
import pytest
from PIL import Image

from fewshot_jax.errors import UserError
from fewshot_jax.inference.given_masks import read_examples
from fewshot_jax.segmentation.close_up import enlarge_window
from fewshot_jax.segmentation.examples import is_boxes
from fewshot_jax.segmentation.likeness import RIDGE, colour_histograms, regression
from fewshot_jax.segmentation.masks import Outline, as_levels, with_detail
from fewshot_jax.segmentation.windows import WHOLE, Window, window_about

PHOTO = Image.new("RGB", (40, 30))
ROWS, COLUMNS = np.indices((30, 40))
DISC = np.hypot(ROWS - 15, COLUMNS - 20) < 10
HALVES = np.uint8(DISC * np.where(COLUMNS < 20, 3, 7))


def test_the_regression_is_ridge_regression():
    features, masks = np.split(np.random.default_rng(0).normal(size=(9, 16)).astype(np.float32), [14], 1)
    expected = np.linalg.solve(features.T @ features + RIDGE * np.eye(14), features.T @ masks)
    np.testing.assert_allclose(jax.jit(regression)(features[None], masks[None])[0], expected, atol=1e-4)


def test_a_patchs_colours_are_its_own():
    pixels = np.zeros((1, 14, 14, 3), np.uint8)
    pixels[0, :7, 7:] = 255, 0, 85
    shares = np.square(jax.jit(colour_histograms, static_argnums=1)(pixels, 2)[0])
    np.testing.assert_allclose(shares, np.eye(64)[[0, 3 * 16 + 1, 0, 0]], atol=1e-5)


def test_a_window_holds_its_object_and_lies_in_the_photo():
    rng = np.random.default_rng(0)
    for top, left, height, width in rng.integers([0, 0, 1, 1], 22, (200, 4)):
        coverage = np.zeros((22, 22))
        coverage[top : top + height, left : left + width] = 0.3
        box = window_about(coverage).box((22, 22))
        assert min(box) >= 0 and max(box) <= 22
        assert coverage[box[1] : box[3], box[0] : box[2]].sum() == pytest.approx(coverage.sum())
    assert window_about(np.zeros((22, 22))) == WHOLE


def test_a_mask_is_enlarged_to_the_window_as_the_photo_is():
    mask, window = np.random.default_rng(0).random((8, 8), np.float32), Window(0.5, 0.125, 0.875, 0.75)
    expected = window.view(Image.fromarray(mask), 8, Image.Resampling.BILINEAR)
    np.testing.assert_allclose(jax.jit(enlarge_window)(mask.ravel(), np.float32(window)), expected.ravel(), atol=1e-5)


def test_labels_are_drawn_in_their_window_with_no_gap_between_them():
    levels = as_levels(np.array([[0.9, 0.45, 0.3, 0.2]])), as_levels(np.array([[0.1, 0.3, 0.45, 0.2]]))
    drawn = Outline(levels, Window(0.25, 0.5, 0.75, 1)).draw((8, 2))
    assert drawn.tolist() == [[0] * 8, [0, 0, 1, 1, 2, 0, 0, 0]]


def test_a_huge_mask_is_drawn_in_strips_that_meet():
    levels = as_levels(np.random.default_rng(0).random((9, 7)))
    whole = np.asarray(levels.resize((1500, 3000), Image.Resampling.BILINEAR)) > 127
    assert (Outline((levels,)).draw((1500, 3000)) != whole).mean() < 1e-4


def test_detail_puts_edges_where_the_large_photo_has_them():
    rows, columns = np.indices((320, 320))
    star = np.hypot(rows - 160, columns - 160) < 100 + 12 * np.sin(30 * np.arctan2(rows - 160, columns - 160))
    photo = Image.fromarray(np.uint8(np.where(star[..., None], [220, 40, 40], [30, 90, 160])))
    coarse = WHOLE.view(Image.fromarray(np.float32(star)), 40).clip(0, 1)
    plain, detailed = (
        (Outline((levels,)).draw(photo.size) != star).sum()
        for levels in (as_levels(coarse), with_detail(coarse, WHOLE.view(photo, 40), photo))
    )
    assert detailed < plain / 5


def test_filled_rectangles_are_boxes():
    two = (ROWS // 5 == 1) & (COLUMNS // 5 % 4 == 1)
    assert is_boxes(two) and not is_boxes(DISC) and not is_boxes(two | DISC)


def in_palette(labels):
    image = Image.fromarray(labels)
    image.putpalette([value for index in range(8) for value in (30 * index, 0, 20 * index)])
    return image


@pytest.mark.parametrize(
    "mask",
    [
        Image.fromarray(HALVES),
        Image.fromarray(HALVES * np.uint16(300)),
        in_palette(HALVES),
        in_palette(HALVES).convert(),
    ],
    ids=["grey", "16 bits", "palette", "colours"],
)
def test_masks_are_written_with_the_examples_labels(mask):
    [(_, labels)], legend = read_examples([(PHOTO, mask)])
    np.testing.assert_array_equal(labels, HALVES // 3)
    assert legend.as_image(np.uint8(labels)) == mask


def test_one_object_is_one_label_however_each_example_stores_it():
    stored = DISC, np.uint8(DISC), 255 * np.uint8(DISC), np.uint8(DISC[..., None] * [200, 0, 0]), (3, 4, 9, 8)
    examples, legend = read_examples([(PHOTO, each) for each in stored])
    assert [labels.sum() for _, labels in examples] == [DISC.sum()] * 4 + [24]
    assert legend.as_array(np.uint8(DISC)).dtype == bool


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ((PHOTO, DISC), "list of pairs"),
        ([(PHOTO, DISC.T)], "The mask of example 1 is 30×40, but its photo is 40×30"),
        ([(PHOTO, DISC), (PHOTO, DISC & False)], "The mask of example 2 marks none"),
        ([(PHOTO, (20, 5, 10, 10))], "The box 20, 5, 10, 10 does not lie in"),
        ([(PHOTO, (0.1, 0.1, 0.5, 0.5))], "in pixels"),
        ([(PHOTO, COLUMNS)], "39 labels, and the limit is 32"),
        ([(PHOTO, HALVES), (PHOTO, in_palette(HALVES).convert())], "in one way"),
    ],
    ids=range(7),
)
def test_an_unusable_example_is_refused(examples, message):
    with pytest.raises(UserError, match=message):
        read_examples(examples)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.images import read_pixels

CROPPED = DataConfig(size=32, crop_to_ink=True)


def page(width=200, height=200, left=50, top=50, scale=1, ink="black", ground="white"):
    image = Image.new("RGB", (width, height), ground)
    for x0, y0, x1, y1 in ((0, 0, 10, 100), (0, 0, 70, 10), (0, 40, 50, 50)):  # An F.
        box = left + scale * x0, top + scale * y0, left + scale * x1 - 1, top + scale * y1 - 1
        ImageDraw.Draw(image).rectangle(box, ink)
    return image


def likeness(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1]


def test_the_ink_is_centred_and_spans_five_standard_deviations():
    ink = 255.0 - read_pixels(page(), CROPPED)[..., 0]
    np.testing.assert_allclose(ndimage.center_of_mass(ink), 15.5, atol=0.3)
    variance = np.average(np.square(np.indices(ink.shape) - 15.5).mean(0), weights=ink)
    assert 5 * variance**0.5 == pytest.approx(32, rel=0.03)


@given(st.integers(1, 4), st.integers(0, 600), st.integers(0, 600), st.integers(0, 600), st.integers(0, 600))
def test_place_size_and_the_pages_shape_do_not_count(scale, left, top, right, below):
    moved = page(left + 70 * scale + right, top + 100 * scale + below, left, top, scale)
    assert likeness(read_pixels(moved, CROPPED), read_pixels(page(), CROPPED)) > 0.97


def test_a_phone_photo_of_a_small_drawing_on_shaded_paper_reads_like_a_scan(tmp_path):
    photo = np.asarray(page(4000, 3000, 2900, 300, 4, "navy", "ivory")) * np.linspace(0.75, 1, 4000)[None, :, None]
    Image.fromarray(photo.astype(np.uint8)).save(tmp_path / "photo.jpg")
    assert likeness(read_pixels(tmp_path / "photo.jpg", CROPPED), read_pixels(page(), CROPPED)) > 0.97


@given(st.integers(0, 80), st.integers(170, 250), st.floats(0, 0.5), st.floats(0, 1), st.floats(0, 1))
def test_grey_paper_under_a_lamp_has_a_flat_ground_and_no_halo(ink, paper, shade, lamp_y, lamp_x):
    y, x = np.indices((200, 200)) / 200
    light = 1 - shade * (np.square(y - lamp_y) + np.square(x - lamp_x)) / 2
    photo = np.asarray(page(ink=(ink,) * 3, ground=(paper,) * 3).convert("L")) * light
    seen, scan = read_pixels(photo.astype(np.uint8), CROPPED), read_pixels(page(), CROPPED)
    assert likeness(seen, scan) > 0.97
    assert seen.max() - seen[:, [0, -1]].min() <= 2  # No stroke reaches the sides.


def test_light_ink_is_found_and_the_ground_goes_on_past_the_edge():
    chalk = read_pixels(page(left=0, top=0, ink="white", ground="darkgreen"), DataConfig(channels=3, crop_to_ink=True))
    assert chalk[0, 0].tolist() == [0, 100, 0]
    assert likeness(chalk[..., 0], read_pixels(page(), DataConfig(crop_to_ink=True))) < -0.99


def test_a_blank_page_and_a_single_dot_are_read():
    blank = np.full((40, 90), 200, np.uint8)
    assert (read_pixels(blank, CROPPED) == 200).all()
    blank[0, 0] = 0
    assert read_pixels(blank, CROPPED)[16, 16] < 50


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (60, 170), (100, 130), (220, 40)])
def test_strokes_on_any_paper_read_as_on_white_once_their_contrast_is_stretched(ink, paper):
    strokes = DataConfig(strokes=True)
    seen = read_pixels(page(ink=(ink,) * 3, ground=(paper,) * 3), strokes).astype(float)
    assert {seen.min(), seen.max()} == {ink, paper}
    np.testing.assert_allclose((seen - ink) / (paper - ink), read_pixels(page(), DataConfig()) / 255, atol=0.05)

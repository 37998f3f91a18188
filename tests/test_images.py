import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.images import read_image, read_pixels
from fewshot_jax.errors import UserError

# Four flat quarters survive lossy formats, and no rotation or mirror maps them onto themselves.
COLOUR = np.uint8([[[200, 30, 30], [30, 160, 60]], [[40, 60, 190], [255, 255, 255]]]).repeat(32, 0).repeat(48, 1)
PICTURE = Image.fromarray(COLOUR)
GREY = np.asarray(PICTURE.convert("L"))


def assert_shows(image, expected):
    assert np.asarray(image).shape == expected.shape
    assert np.abs(np.asarray(image, float) - expected).mean() < 3


@pytest.mark.parametrize("name", ["a.JPG", "a.png", "a.webp", "a.tiff", "a.bmp", "a.gif", "é 1.HEIC"])
def test_each_format_shows_the_picture(tmp_path, name):
    PICTURE.save(tmp_path / name, quality=95)
    assert_shows(read_image(tmp_path / name), COLOUR)


@pytest.mark.parametrize("name", ["a.jpg", "a.tiff", "a.heic", "a.webp"])
def test_a_rotated_photo_is_upright(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90, expand=True).save(tmp_path / name, exif=exif.tobytes(), quality=95)
    assert_shows(read_image(tmp_path / name), COLOUR)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("cmyk.jpg", PICTURE.convert("CMYK"), COLOUR),
        ("palette.png", PICTURE.quantize(4), COLOUR),
        ("grey.png", Image.fromarray(GREY), GREY),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY),
        ("deep.tiff", Image.fromarray(GREY.astype(np.uint16) * 257), GREY),
        ("float.tiff", Image.fromarray(np.float32(GREY / 255)), GREY),
        ("bits.png", Image.fromarray(GREY > 100), (GREY > 100) * 255),
        ("clear.png", Image.fromarray(np.dstack([COLOUR % 255, np.uint8(GREY < 255) * 255])), COLOUR),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_mode_shows_the_picture(tmp_path, name, image, expected):
    image.save(tmp_path / name, quality=95)
    assert_shows(read_image(tmp_path / name), expected)
    assert_shows(read_image(image), expected)


@pytest.mark.parametrize("array", [COLOUR, COLOUR / 255, COLOUR.astype(float), COLOUR.astype(int)])
def test_arrays_run_to_1_or_to_255(array):
    np.testing.assert_array_equal(read_image(array), COLOUR)


@pytest.mark.parametrize(
    ("array", "message"), [(COLOUR / 128 - 1, "its values run"), (np.zeros((8, 8, 8)), "its shape")]
)
def test_a_normalised_or_misshapen_array_is_refused(array, message):
    with pytest.raises(UserError, match=message):
        read_image(array)


def test_a_one_bit_drawing_is_smoothed_when_it_shrinks():
    assert len(np.unique(read_pixels(Image.fromarray(np.tri(105, dtype=bool)), DataConfig()))) > 2


def test_padding_keeps_a_pictures_proportions():
    pixels = read_pixels(COLOUR, DataConfig(size=96, channels=3, pad=True))
    np.testing.assert_array_equal(pixels[16:80], COLOUR)
    assert len(np.unique(pixels[np.r_[:16, 80:96]].reshape(-1, 3), axis=0)) == 1


def test_a_broken_file_is_named(tmp_path):
    PICTURE.save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-100])
    (tmp_path / "text.png").write_text("hello")
    for name in ("cut.jpg", "text.png", "absent.png"):
        with pytest.raises(UserError, match=name):
            read_image(tmp_path / name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [15_000, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, side):
    PICTURE.save(tmp_path / "huge.png")
    content = bytearray((tmp_path / "huge.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(UserError, match="200 megapixels"):
        read_image(tmp_path / "huge.png")

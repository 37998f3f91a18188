import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

from fewshot_jax.data.masks import VOID, read_mask
from fewshot_jax.errors import UserError

ROWS, COLUMNS = np.indices((90, 120))
RADIUS = np.hypot(ROWS - 40, COLUMNS - 70)
THING, RING, LEFT = RADIUS < 25, (RADIUS >= 25) & (RADIUS < 29), COLUMNS < 70
HALVES = THING * (1 + LEFT)
PASCAL = [0, 0, 0, 128, 0, 0, 0, 128, 0] + [9, 9, 9] * 252 + [224, 224, 192]
NOISE = np.random.default_rng(0).integers(0, 256, (90, 120, 3))


def picture(array, palette=None):
    image = Image.fromarray(np.uint8(array))
    if palette:
        image.putpalette(palette)
    return image


def saved(image, kind="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def painted(labels, *colours):
    return picture(np.array(colours)[np.uint8(labels)])


ONE_OBJECT = {
    "1-bit": saved(Image.fromarray(THING)),
    "0 and 1": saved(picture(THING)),
    "0 and 255": saved(picture(THING * 255)),
    "16 bits": saved(Image.fromarray(np.uint16(THING * 65535))),
    "float TIFF": saved(Image.fromarray(np.float32(THING)), "TIFF"),
    "grey for index 0": saved(picture(THING, [120, 120, 120, 6, 230, 230])),
    "white first in a shrunk PNG": saved(picture(~THING, [255, 255, 255, 0, 0, 0])),
    "transparent index": saved(picture(~THING, [0, 0, 0, 9, 9, 9]), transparency=1),
    "red only": saved(painted(THING, (0, 0, 0), (1, 0, 0))),
    "red on white": saved(painted(THING, (255, 255, 255), (200, 0, 0))),
    "black paint on transparency": saved(painted(THING, (255, 255, 255, 0), (0, 0, 0, 255))),
    "cut-out": saved(picture(np.dstack([NOISE, THING * 255]))),
    "booleans": THING,
    "probabilities": np.clip(25.5 - RADIUS, 0, 1),
    "JPEG": saved(picture(THING * 255), "JPEG", quality=60),
    "colour JPEG": saved(painted(THING, (0, 0, 0), (255, 0, 0)), "JPEG"),
    "feathered": saved(picture(THING * 255).filter(ImageFilter.GaussianBlur(2))),
    "feathered palette": saved(picture(THING * 255).filter(ImageFilter.GaussianBlur(2)).quantize(32)),
}


@pytest.mark.parametrize("kind", ONE_OBJECT)
def test_one_object_reads_alike_however_it_is_stored(kind):
    mask = read_mask(ONE_OBJECT[kind])
    assert mask.size == (120, 90) and len(np.unique(mask.labels)) == 2
    off_the_edge = np.abs(RADIUS - 25) > (0.8 if kind.startswith(("feathered", "colour", "prob")) else -1)
    np.testing.assert_array_equal(mask.objects[off_the_edge], THING[off_the_edge])


CELLS = (ROWS // 6 * 20 + COLUMNS // 6 + 1) * (ROWS % 6 < 4) * (COLUMNS % 6 < 4)
NESTED = np.where(np.hypot(ROWS - 40, COLUMNS - 60) < 12, 255, THING * 128)
SEVERAL = {
    "void border": (picture(THING + 255 * RING), THING * 1 - RING),
    "instances": (picture(HALVES), HALVES),
    "300 instances": (Image.fromarray(np.uint16(CELLS)), CELLS),
    "spread levels": (picture(HALVES * 85 + RING * 255), HALVES * 85 + RING * 255),
    "Pascal's palette": (picture(HALVES + 255 * RING, PASCAL), HALVES - RING),
    "Pascal's colours": (
        picture(HALVES + 255 * RING, PASCAL).convert("RGB"),
        np.array([0, 0x800000, 0x008000])[HALVES] - RING,
    ),
    "pet trimap": (picture(np.where(THING, 1, 2 + RING)), THING * 1 - RING),
    "matting trimap": (picture(255 * THING + 128 * RING), 255 * THING - RING),
    "a nucleus in its cell": (picture(NESTED), NESTED),
}


@pytest.mark.parametrize("kind", SEVERAL)
def test_labels_are_kept_and_borders_are_void(kind):
    image, expected = SEVERAL[kind]
    assert VOID == -1
    np.testing.assert_array_equal(read_mask(saved(image)).labels, expected)


def test_a_mask_is_turned_upright_as_its_photo_is():
    exif = Image.Exif()
    exif[0x0112] = 6
    mask = read_mask(saved(picture(HALVES, PASCAL).rotate(90, expand=True), exif=exif))
    np.testing.assert_array_equal(mask.labels, HALVES)
    assert mask.palette[:9] == tuple(PASCAL[:9])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (saved(picture(1 + THING)), "values 1, 2 and no 0"),
        (saved(picture(1 + HALVES)), "values 1, 2, 3 and no 0"),
        (saved(painted(THING, (0, 0, 200), (200, 0, 0))), "neither black nor white"),
        (saved(picture(NOISE)), "looks like a photo"),
        (b"not a picture", "is not an image"),
        (np.zeros(4), "is no mask"),
    ],
    ids=range(6),
)
def test_an_ambiguous_mask_is_refused_by_name(source, message):
    with pytest.raises(UserError, match=rf"m\.png.*{message}"):
        read_mask(source, "m.png")

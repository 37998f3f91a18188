"""Wide, odd and damaged images, each held to the 8-bit picture that it was made from."""

import io
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin

from fewshot_jax.data import decoders, images
from fewshot_jax.data.folder import image_files
from fewshot_jax.data.images import opened, read_image
from fewshot_jax.errors import UserError
from fewshot_jax.threads import Budget

# Neither reaches black or white, so a stretch would show.
COLOUR = np.random.default_rng(0).integers(40, 200, (48, 64, 3), np.uint8)
GREY = COLOUR[..., 0]


def widened(picture, white, dtype):
    values = picture / 255 * white
    return (values if np.dtype(dtype).kind == "f" else np.rint(values)).astype(dtype)


def stretched(picture):
    return (picture - picture.min()) / np.ptp(picture) * 255


def assert_reads_as(source, expected, levels=0):
    seen = np.asarray(read_image(source), float)
    assert seen.shape == expected.shape
    assert np.abs(seen - expected).max() <= levels


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("white", "dtype"),
    [(255, "u2"), (1023, "u2"), (4095, ">u2"), (16383, "u2"), (65535, "u2"), (4095, "i2"), (255, "i4"), (4095, "u4"),
     (1, "f2"), (1, "f4"), (1, "f8"), (255, "f4"), (4095, "f4")],
)  # fmt: skip
def test_a_standard_range_gives_the_very_picture_with_its_brightness(tmp_path, picture, white, dtype):
    samples = widened(picture, white, dtype)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb" if picture.ndim == 3 else "minisblack")
    assert_reads_as(tmp_path / "a.tif", picture)
    assert_reads_as(samples, picture)


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"),
    [(16, -2048, "i2"), (1, -128, "i1"), (3, 20_000, "u2"), (7, 0, "u2"), (10**5, 0, "i4"), (1e-5, 0, "f4"),
     (0.02, -3, "f8"), (0.05, 0, "f4")],
)  # fmt: skip
def test_any_other_range_is_stretched(tmp_path, gain, offset, dtype):
    tifffile.imwrite(tmp_path / "a.tif", (GREY * float(gain) + offset).astype(dtype))
    assert_reads_as(tmp_path / "a.tif", stretched(GREY), 0.6)


@given(st.floats(-6, 9), st.floats(-3, 3))
def test_no_range_gives_a_dim_or_flat_picture(exponent, offset):
    seen = np.asarray(read_image((GREY / 255 + offset) * 10**exponent), float)
    assert seen.max() >= 127 and np.ptp(seen) >= 42
    assert np.corrcoef(seen.ravel(), GREY.ravel())[0, 1] > 0.99


@pytest.mark.parametrize(("white", "dtype"), [(1, "f4"), (1, "f2"), (255, "i8"), (65535, "u2")])
def test_a_dark_eight_bit_picture_in_a_wider_type_stays_dark(white, dtype):
    assert_reads_as(widened(GREY // 5, white, dtype), GREY // 5)


@pytest.mark.parametrize(
    ("white", "dtype", "stray", "shown"),
    [(4095, "u2", 65535, 255), (1, "f4", 1.02, 255), (1, "f4", np.inf, 255), (1, "f4", np.nan, 0), (1, "f4", -0.02, 0)],
)
def test_a_stray_value_changes_only_its_own_pixel(white, dtype, stray, shown):
    samples, expected = widened(GREY, white, dtype), GREY.copy()
    samples[3, 4], expected[3, 4] = stray, shown
    assert_reads_as(samples, expected)


def test_a_maps_gaps_are_black_and_leave_the_rest_alone():
    samples, expected = widened(GREY, 1, "f4"), GREY.copy()
    samples[:20], expected[:20] = -9999, 0
    assert_reads_as(samples, expected)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (GREY, {"bitspersample": 12}, GREY),
        (GREY, {"compression": "lzw", "predictor": True, "tile": (16, 16), "bigtiff": True}, GREY),
        (255 - GREY, {"photometric": "miniswhite"}, GREY),
        (np.rot90(GREY), {"extratags": [(274, "H", 1, 6)]}, GREY),
        (COLOUR.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, COLOUR),
        (np.dstack([COLOUR, 0 * GREY]), {"photometric": "rgb", "extrasamples": ["unspecified"]}, COLOUR),
        (np.dstack([COLOUR, 0 * GREY + 255]), {"photometric": "rgb", "extrasamples": ["unassalpha"]}, COLOUR),
        (np.stack([GREY, 0 * GREY]), {"photometric": "minisblack"}, GREY),
    ],
    ids=["packed", "tiled", "inverted", "turned", "planes", "infrared", "alpha", "pages"],
)
def test_each_layout_of_a_twelve_bit_tiff_is_read(tmp_path, stored, options, expected):
    samples = widened(stored, 4095, "u2")
    if "bitspersample" in options:
        write_packed_tiff(tmp_path / "a.tif", samples)
    else:
        tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    assert_reads_as(tmp_path / "a.tif", expected)


def write_packed_tiff(path, samples):
    data = np.packbits((samples[..., None] >> np.arange(11, -1, -1)) & 1).tobytes()
    tags = {
        256: samples.shape[1],
        257: len(samples),
        258: 12,
        259: 1,
        262: 1,
        273: 8,
        278: len(samples),
        279: len(data),
    }
    table = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    path.write_bytes(
        b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + table + bytes(4)
    )


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
def test_twelve_bits_in_a_png_or_ppm_keep_their_lower_byte(picture):
    samples = widened(picture, 4095, "u2")
    assert_reads_as(io.BytesIO(imagecodecs.png_encode(samples)), picture)
    header = b"P5" if picture.ndim == 2 else b"P6"
    assert_reads_as(io.BytesIO(header + b" 64 48 65535\n" + samples.astype(">u2").tobytes()), picture)


def test_bands_with_no_stated_colours_are_refused_by_name(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8, 13), "u2"), photometric="minisblack", planarconfig="contig")
    with pytest.raises(UserError, match=r"a\.tif.*13 bands"):
        read_image(tmp_path / "a.tif")


def test_channels_may_come_first():
    assert_reads_as(COLOUR.transpose(2, 0, 1) / 255, COLOUR)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (150, 255), (230, 0), (255, 0)])
def test_ink_on_transparency_gets_a_ground_that_shows_it(mode, ink, ground):
    is_ink = GREY < 70
    if mode == "P":
        logo = Image.fromarray(is_ink.astype(np.uint8))
        logo.putpalette([ink] * 6)
        logo.info["transparency"] = 0
    else:
        logo = Image.fromarray(np.uint8(np.dstack([0 * GREY + ink, is_ink * 255]))).convert(mode)
    assert_reads_as(logo, np.dstack([np.where(is_ink, ink, ground)] * 3))


def test_a_white_page_with_clear_corners_stays_on_white():
    page = np.full((50, 50, 4), 255, np.uint8)
    page[:4, :4] = 0
    assert np.asarray(read_image(page)).min() == 255


@pytest.mark.parametrize(
    "orientation", [(3, 1, struct.pack("<I", 6)), (2, 2, b"6"), (1, 1, b"\6"), (4, 1, struct.pack("<I", 6))]
)
def test_mistyped_tags_do_not_keep_a_photo_from_turning(tmp_path, orientation):
    tags = struct.pack("<HHI4s", 274, *orientation) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.png", exif=exif)
    assert_reads_as(tmp_path / "a.png", GREY)
    assert_reads_as(read_image(tmp_path / "a.png"), GREY)  # It is not turned twice.


def encoded(picture, form, **options):
    stream = io.BytesIO()
    Image.fromarray(picture).save(stream, form, **options)
    return stream.getvalue()


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_all_its_pixels_but_not_its_end_marker(progressive):
    whole = encoded(COLOUR, "JPEG", progressive=progressive)
    assert_reads_as(io.BytesIO(whole[:-2]), np.asarray(Image.open(io.BytesIO(whole))))
    for missing in (30, len(whole) // 3):
        with pytest.raises(UserError, match="truncated"):
            read_image(io.BytesIO(whole[:-missing]))


def test_a_pngs_huge_profile_or_damaged_note_does_not_count():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + bytes(2 * 10**6)
    assert_reads_as(io.BytesIO(encoded(COLOUR, "PNG", icc_profile=profile)), COLOUR)
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Comment", "sound")
    assert_reads_as(io.BytesIO(encoded(COLOUR, "PNG", pnginfo=notes).replace(b"sound", b"wrong")), COLOUR)


# What CSS Color 4 gives for these in sRGB.
@pytest.mark.parametrize(
    ("primaries", "stored", "shown"),
    [(12, (234, 51, 35), (255, 0, 0)), (1, (234, 51, 35), (234, 51, 35)), (12, (128, 128, 128), (128, 128, 128))],
)
def test_a_heic_files_nclx_colours_become_srgb(primaries, stored, shown):
    options = {"color_primaries": primaries, "transfer_characteristics": 13, "matrix_coefficients": 0, "chroma": 444}
    content = encoded(np.full((64, 64, 3), stored, np.uint8), "HEIF", quality=-1, save_nclx_profile=True, **options)
    assert_reads_as(io.BytesIO(content), np.full((64, 64, 3), shown), 6)


@pytest.mark.parametrize(("transfer", "paper_white"), [(16, 0.58), (18, 0.75)])
def test_white_paper_in_hdr_is_nearly_white(transfer, paper_white):
    photo = Image.new("RGB", (8, 8), (round(255 * paper_white),) * 3)  # The levels of ITU-R BT.2408.
    photo.info["nclx_profile"] = {"color_primaries": 9, "transfer_characteristics": transfer}
    assert_reads_as(photo, np.full((8, 8, 3), 225), 2)


def test_a_large_webp_is_read_as_a_small_one_is(monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(np.dstack([COLOUR, GREY]), "WEBP", exif=exif.tobytes())
    small = np.asarray(read_image(io.BytesIO(content)))
    monkeypatch.setattr(decoders, "_LARGE_WEBP", 0)
    assert_reads_as(io.BytesIO(content), small)


def test_hif_and_mpo_photos_are_listed_and_read(tmp_path):
    (tmp_path / "a.HIF").write_bytes(encoded(COLOUR, "HEIF"))
    (tmp_path / "b.mpo").write_bytes(encoded(COLOUR, "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))]))
    assert [read_image(file).size for file in image_files(tmp_path)] == [(64, 48)] * 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "PPM"])
def test_any_damage_gives_a_picture_or_an_error_with_its_name(form):
    whole, rng, refusals = encoded(COLOUR[:16, :16], form), np.random.default_rng(0), 0
    for _ in range(25):
        content = np.frombuffer(whole, np.uint8)[: rng.choice([len(whole), rng.integers(1, len(whole))])].copy()
        content[rng.integers(0, min(len(content), 150))] ^= 1 << rng.integers(4)
        try:
            read_image(io.BytesIO(content.tobytes()), name="broken")
        except UserError as error:
            assert str(error).startswith("broken ")
            refusals += 1
    assert refusals


@pytest.mark.parametrize(("budget", "most"), [(GREY.size // 2, 1), (2 * GREY.size, 2)])
def test_threads_hold_no_more_pixels_than_the_budget(monkeypatch, budget, most):
    monkeypatch.setattr(images, "_PIXEL_BUDGET", Budget(budget))
    holders, counts = set(), []

    def hold(_):
        with opened(GREY), opened(GREY[:1]):  # The second must not wait for the first.
            holders.add(threading.get_ident())
            time.sleep(0.005)
            counts.append(len(holders))
            holders.remove(threading.get_ident())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(hold, range(16)))
    assert len(counts) == 16 and max(counts) <= most

"""Decoding a file: with Pillow, and with tifffile or imagecodecs where Pillow would lose bits or give up."""

import io
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from fewshot_jax.data.levels import to_eight_bits

LARGEST_PIXEL_COUNT = 200_000_000
LARGEST_SAMPLE_BYTES = 1_600_000_000
DRAFT = "is_draft"  # The key in `Image.info` that marks a picture of less than its full size.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_START, _PNG_HEADER = b"\x89PNG", struct.Struct(">16xIIBB")  # Width, height, bits and colour type.
_LARGE_WEBP = 50_000_000  # In pixels. Pillow's decoder holds four copies of the picture.
_JPEG_END = b"\xff\xd9"
_BITS_PER_SAMPLE, _SAMPLE_FORMAT = 258, 339

# Called with the number of pixels before they are decoded.
Reserve = Callable[[int], None]

pillow_heif.register_heif_opener()
# Pillow's own limits would refuse a 200-megapixel phone photo, and a PNG with a printer's profile.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, LARGEST_PIXEL_COUNT)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
# glibc keeps freed blocks of up to 32 MB for their thread, so each thread would hold on to a whole picture.
Image.core.set_block_size(max(Image.core.get_block_size(), 2**26))


def decode_file(stream: BinaryIO, at_least: int | None, reserve: Reserve) -> Image.Image:
    """The file's first picture, loaded, with the tags that say how to show it.

    With `at_least`, it may be a draft: smaller, but with that many pixels on both sides.
    """

    def admit(width: int, height: int) -> None:
        if width * height > LARGEST_PIXEL_COUNT:
            raise Image.DecompressionBombError
        reserve(width * height)

    stream.seek(0)
    start = stream.read(_PNG_HEADER.size)
    if start.startswith(_TIFF_STARTS):
        return _decode_tiff(stream, admit)
    if start.startswith(_PNG_START) and len(start) == _PNG_HEADER.size:
        admit(*_PNG_HEADER.unpack(start)[:2])
        return _decode_png(stream, start)
    image: Any = Image.open(stream, formats=_FORMATS)
    full_size = image.size
    if at_least and image.width * image.height <= LARGEST_PIXEL_COUNT:
        image.draft(None, (at_least, at_least))
    admit(*image.size)
    if image.format == "PPM" and image.tile[0][0] == "ppm" and image.tile[0][3] == ("RGB", 65535):
        stream.seek(image.tile[0][2])  # Pillow would keep only the upper byte.
        samples = np.frombuffer(stream.read(6 * image.width * image.height), ">u2")
        return to_eight_bits(samples.reshape(image.height, image.width, 3))
    if image.format == "WEBP" and image.width * image.height > _LARGE_WEBP and not image.is_animated:
        return _decode_with_imagecodecs(stream, "webp", image.info)
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO") or (mended := _with_jpeg_end(stream, at_least)) is None:
            raise
        image = mended
    image.info[DRAFT] = image.size != full_size
    return image


def _with_jpeg_end(stream: BinaryIO, at_least: int | None) -> Image.Image | None:
    """A JPEG that lacks only its end marker. If any pixel is missing, it depends on the bytes put in its place."""
    stream.seek(0)
    content = stream.read()

    def decoded(filler: bytes, size: int | None) -> Image.Image:
        image = Image.open(io.BytesIO(content + filler + _JPEG_END))
        if size:
            image.draft(None, (size, size))
        image.load()
        return image

    is_whole = len({hash(decoded(filler * 64, None).tobytes()) for filler in (b"", b"\x00", b"\xa5")}) == 1
    return decoded(b"", at_least) if is_whole else None


def _decode_png(stream: BinaryIO, header: bytes) -> Image.Image:
    _, _, bits, colour_type = _PNG_HEADER.unpack(header)
    tags: dict[Any, Any] = {}
    try:
        image = Image.open(stream, formats=["PNG"])
        if bits < 16 or colour_type == 0:  # Of 16-bit colour, Pillow would keep only the upper byte.
            image.load()
            return image
        tags = image.info
    except (OSError, ValueError, SyntaxError):
        pass  # Pillow refuses a file for a damaged note. libpng refuses it only for damaged pixels.
    return _decode_with_imagecodecs(stream, "png", tags)


def _decode_with_imagecodecs(stream: BinaryIO, codec: str, tags: dict[Any, Any]) -> Image.Image:
    import imagecodecs

    stream.seek(0)
    image = to_eight_bits(np.atleast_3d(getattr(imagecodecs, f"{codec}_decode")(stream.read())))
    image.info = {key: tags[key] for key in ("icc_profile", "exif", "xmp") if key in tags}
    return image


def _decode_tiff(stream: BinaryIO, admit: Callable[[int, int], None]) -> Image.Image:
    try:
        image = Image.open(stream, formats=["TIFF"])
        bits, kinds = (np.max(image.getexif().get(tag, 1)) for tag in (_BITS_PER_SAMPLE, _SAMPLE_FORMAT))
        if image.mode == "CMYK" or (bits <= 8 and kinds == 1):
            admit(*image.size)
            image.load()
            return image
    except (OSError, ValueError):
        pass  # It may be sound, but of a layout or a compression that only tifffile knows.
    return _decode_wide_tiff(stream, admit)


def _decode_wide_tiff(stream: BinaryIO, admit: Callable[[int, int], None]) -> Image.Image:
    import tifffile
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    stream.seek(0)
    with tifffile.TiffFile(stream) as file:
        if not file.pages:
            raise UnidentifiedImageError
        page = file.pages.first
        admit(page.imagewidth, page.imagelength)
        if page.nbytes > LARGEST_SAMPLE_BYTES:
            raise ValueError(f"its samples are past the limit of {LARGEST_SAMPLE_BYTES / 1e9} GB")
        if page.photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
            raise ValueError(f"its colours are {getattr(page.photometric, 'name', 'unknown')}, not grey or RGB")
        has_alpha = bool(page.extrasamples) and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED
        bands = page.samplesperpixel - has_alpha
        if bands not in (1, 3) and page.photometric != PHOTOMETRIC.RGB:
            raise ValueError(f"it has {bands} bands, and does not say which to show. Save one, or three as RGB")
        # Its axes are bands stored apart, depth, height, width and bands stored together.
        samples = np.moveaxis(page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, -1)
        samples = samples.reshape(page.imagelength, page.imagewidth, -1)
        if bands > 3:  # Those beyond RGB, such as infrared, are not shown.
            samples = samples[..., :3]
        image = to_eight_bits(samples)
        if page.photometric == PHOTOMETRIC.MINISWHITE and image.mode == "L":
            image = image.point(range(255, -1, -1))
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
        image.info["icc_profile"] = page.tags.valueof("InterColorProfile")
    return image

"""The one image reader: any file, PIL image or array becomes the picture that a person sees."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from jaxtyping import UInt8
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import printable
from fewshot_jax.data import drawings
from fewshot_jax.errors import UserError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
Pixels = UInt8[np.ndarray, "size size channels"]

READER_VERSION = 1
LARGEST_PIXEL_COUNT = 200_000_000
_NEUTRAL = (124, 116, 104)  # The mean colour of ImageNet, which DINOv2 reads as zero.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF")
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif .pbm .pgm .ppm .avif .heic .heif".split()  # noqa: SIM905
)

pillow_heif.register_heif_opener()
# Pillow's own limit would refuse a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, LARGEST_PIXEL_COUNT)


def read_image(
    source: ImageLike | BinaryIO, at_least: int | None = None, name: str = "", ground: str = "white"
) -> Image.Image:
    """Upright, on `ground` where transparent, as 8-bit grey or sRGB.

    With `at_least`, a JPEG file may be decoded at down to an eighth of its size, which is several
    times faster, as long as both sides keep that many pixels.
    """
    name = name or describe(source)
    try:
        if isinstance(source, Image.Image):
            return _as_seen(source, ground)
        if hasattr(source, "__array__"):
            return _as_seen(_from_array(np.asarray(source)), ground)
        if not (isinstance(source, str | os.PathLike) or hasattr(source, "read")):
            raise ValueError(f"it is a {type(source).__name__}, not a path, a PIL image or an array")
        file = Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > LARGEST_PIXEL_COUNT:
                raise Image.DecompressionBombError
            if at_least:
                image.draft(None, (at_least, at_least))
            return _as_seen(image, ground)
    except Image.DecompressionBombError:
        raise UserError(f"{name} is past the limit of {LARGEST_PIXEL_COUNT // 10**6} megapixels.") from None
    except UnidentifiedImageError:
        raise UserError(f"{name} is not an image, or is damaged.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UserError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


@contextmanager
def opened(source: ImageLike | BinaryIO, at_least: int | None = None, name: str = "") -> Iterator[Image.Image]:
    yield read_image(source, at_least, name)


def as_array(array: Any) -> np.ndarray:
    """A NumPy array from any library's, also from a PyTorch tensor that is on a GPU or tracks gradients."""
    return np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)


def read_pixels(source: ImageLike | BinaryIO, config: DataConfig, name: str = "") -> Pixels:
    """The picture as a network reads it: a square of the config's size and channels."""
    if config.crop_to_ink:
        image = drawings.crop_to_ink(read_image(source, drawings.WORKING_SIZE // 2, name), config.size)
    else:
        image = read_image(source, config.size, name)
    return to_pixels(image, config.size, config.channels, config.pad)


def to_pixels(image: Image.Image, size: int, channels: int, pad: bool = False) -> Pixels:
    """Stretched to a square or, with `pad`, kept in proportion on a neutral ground."""
    image = image.convert("L" if channels == 1 else "RGB")
    width, height = (max(round(size * side / max(image.size)), 1) if pad else size for side in image.size)
    square = Image.new("RGB", (size, size), _NEUTRAL).convert(image.mode)
    square.paste(
        image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3),
        ((size - width) // 2, (size - height) // 2),
    )
    return np.asarray(square).reshape(size, size, channels)


def pixel_format(config: DataConfig) -> dict[str, int]:
    """The settings that `read_pixels` depends on."""
    return config.model_dump(include={"size", "channels", "pad", "crop_to_ink"})


def describe(source: object, position: int | None = None) -> str:
    if isinstance(source, str | os.PathLike):
        return printable(source)
    return "An image" if position is None else f"Image {position}"


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ValueError(f"its shape is {array.shape}, not [height, width] or [height, width, 1, 3 or 4]")
    return Image.fromarray(_eight_bits(array))


def _eight_bits(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        white = 65535
    elif array.dtype.kind in "fb" and array.max() <= 1.001:
        white = 1
    else:
        white = 255
    if not (array.min() >= 0 and array.max() <= white * 1.001):
        raise ValueError(f"its values run from {array.min()} to {array.max()}, not from 0 to 1 or to 255")
    return np.rint(array.astype(np.float32) * (255 / white)).astype(np.uint8)


def _as_seen(image: Image.Image, ground: str) -> Image.Image:
    profile = image.info.get("icc_profile")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        array = np.asarray(image)
        image = Image.fromarray(_eight_bits(array.clip(0, 65535).astype(np.uint16) if image.mode == "I" else array))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA")).convert("RGB")
    if profile and image.mode in ("RGB", "CMYK"):
        with suppress(OSError, ImageCms.PyCMSError):  # Viewers ignore a broken profile too.
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "sRGB" not in ImageCms.getProfileDescription(source):
                srgb = ImageCms.createProfile("sRGB")
                image = ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
    if image.mode in ("L", "RGB"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")

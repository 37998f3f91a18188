"""The one image reader: any file, PIL image or array becomes the picture that a person sees."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from jaxtyping import UInt8
from PIL import Image, UnidentifiedImageError

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import printable
from fewshot_jax.data import drawings
from fewshot_jax.data.appearance import opaque_srgb, turn_to_upright
from fewshot_jax.data.decoders import DRAFT, LARGEST_PIXEL_COUNT, decode_file
from fewshot_jax.data.levels import to_eight_bits
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path
from fewshot_jax.threads import Budget

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
Pixels = UInt8[np.ndarray, "size size channels"]

# Raise this when reading changes, so that no cache serves what the old code made.
READER_VERSION = 2
NEUTRAL = (124, 116, 104)  # The mean colour of ImageNet, which DINOv2 reads as zero.
REDUCING_GAP = 3
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .tif .tiff .bmp .gif .pbm .pgm .ppm .pnm .avif .heic .heif .hif".split()  # noqa: SIM905
)
# How many pixels all threads together may be decoding. A larger picture is decoded alone.
_PIXEL_BUDGET = Budget(100_000_000)
_REDUCED_FROM_PIXELS = 16_000_000


def read_image(
    source: ImageLike | BinaryIO, at_least: int | None = None, name: str = "", ground: str | None = None
) -> Image.Image:
    """The picture as a viewer shows it: upright, opaque, and in 8-bit grey or sRGB.

    Args:
        source: a path, an open file, a PIL image, or an array with its channels last, first or absent.
        at_least: lets a large picture come smaller, but with this many pixels on both sides. A JPEG is then
            decoded several times faster.
        name: what an error calls it.
        ground: the colour behind what is transparent. By default it is white, or black for light ink.

    Returns:
        A new image of mode L or RGB.

    Raises:
        UserError: naming the image, whatever kept it from being read.

    Example:
        >>> twelve_bits = np.array([[0, 1365, 4095]], np.uint16)
        >>> np.asarray(read_image(twelve_bits)).tolist()
        [[0, 85, 255]]
    """
    with opened(source, at_least, name, ground) as picture:
        if at_least and picture.width * picture.height > _REDUCED_FROM_PIXELS:
            return picture.reduce(max(min(picture.size) // (REDUCING_GAP * at_least), 1))
        return picture


@contextmanager
def opened(
    source: ImageLike | BinaryIO, at_least: int | None = None, name: str = "", ground: str | None = None
) -> Iterator[Image.Image]:
    """As `read_image`, for threads: until the block ends, others wait if their pictures would fill the memory."""
    with _PIXEL_BUDGET.share() as reserve:
        with _blamed_on(name or describe(source)):
            picture = _as_seen(source, at_least, ground, reserve)
        yield picture


def is_draft(picture: Image.Image) -> bool:
    """Whether `opened` gave less than the full size."""
    return bool(picture.info.get(DRAFT))


def as_array(array: Any) -> np.ndarray:
    """A NumPy array from any library's, also from a PyTorch tensor that is on a GPU or tracks gradients."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if "bfloat16" in str(array.dtype) else array
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def read_pixels(source: ImageLike | BinaryIO, config: DataConfig, name: str = "") -> Pixels:
    """The picture as a network reads it.

    Args:
        source: anything that `read_image` takes.
        config: the size and channels, and whether to pad the picture or crop it to its ink.
        name: what an error calls it.

    Returns:
        A square of 8-bit pixels.

    Example:
        >>> read_pixels(Image.new("RGB", (640, 480)), DataConfig(size=28)).shape
        (28, 28, 1)
    """
    with opened(source, needed_size(config), name) as picture:
        return pixels_of(picture, config)


def needed_size(config: DataConfig) -> int:
    """The `at_least` at which a picture is opened for `pixels_of`."""
    return drawings.WORKING_SIZE // 2 if config.crop_to_ink else config.size


def pixels_of(picture: Image.Image, config: DataConfig) -> Pixels:
    """`read_pixels` of a picture that is open already."""
    if config.crop_to_ink:
        return to_pixels(drawings.crop_to_ink(picture, config.size), config.size, config.channels, config.pad)
    pixels = to_pixels(picture, config.size, config.channels, config.pad)
    return drawings.without_halo(pixels, picture) if config.strokes else pixels


def to_pixels(image: Image.Image, size: int, channels: int, pad: bool = False) -> Pixels:
    """Stretched to a square or, with `pad`, kept in proportion on a neutral ground."""
    mode = "L" if channels == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    width, height = (max(round(size * side / max(image.size)), 1) if pad else size for side in image.size)
    square = Image.new("RGB", (size, size), NEUTRAL).convert(image.mode)
    square.paste(
        image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=REDUCING_GAP),
        ((size - width) // 2, (size - height) // 2),
    )
    return np.asarray(square).reshape(size, size, channels)


def pixel_format(config: DataConfig) -> dict[str, int]:
    """The settings that `read_pixels` depends on."""
    settings = config.model_dump(include={"size", "channels", "pad", "crop_to_ink"})
    return settings | ({"strokes": True} if config.strokes and not config.crop_to_ink else {})


def describe(source: object, position: int | None = None) -> str:
    """What a message calls an image: its path, or else its position."""
    if isinstance(source, str | os.PathLike):
        return printable(source)
    return "An image" if position is None else f"Image {position}"


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise UserError(f"{name} is past the limit of {LARGEST_PIXEL_COUNT // 10**6} megapixels.") from None
    except UnidentifiedImageError:
        raise UserError(f"{name} is not an image, or is damaged.") from None
    except Exception as error:  # Decoders raise errors of every kind for a damaged file, and the others must go on.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UserError(f"{name} cannot be read: {printable(cause).rstrip('.')}.") from None


def _as_seen(
    source: ImageLike | BinaryIO, at_least: int | None, ground: str | None, reserve: Callable[[int], None]
) -> Image.Image:
    """Each step replaces `image`, so that no more than two copies are held at once."""
    image = _decoded(source, at_least, reserve)
    turn, was_drafted = turn_to_upright(image), is_draft(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        image = to_eight_bits(np.atleast_3d(np.asarray(image)))
    image = opaque_srgb(image, ground)
    if turn is not None:
        image = image.transpose(turn)
    if was_drafted and not isinstance(source, Image.Image):
        image.info[DRAFT] = True
    return image


def _decoded(source: Any, at_least: int | None, reserve: Callable[[int], None]) -> Image.Image:
    if isinstance(source, Image.Image):
        if not source.width * source.height:
            raise ValueError("it has no pixels")
        reserve(source.width * source.height)
        source.load()
        return source
    if isinstance(source, str | os.PathLike):
        with expand_path(source).open("rb") as stream:
            return _decoded(stream, at_least, reserve)
    if hasattr(source, "__array__"):
        samples = _channels_last(as_array(source))
        reserve(samples[..., 0].size)
        return to_eight_bits(samples)
    if hasattr(source, "read"):
        is_seekable = hasattr(source, "seekable") and source.seekable()
        return decode_file(source if is_seekable else io.BytesIO(source.read()), at_least, reserve)
    raise ValueError(f"it is a {type(source).__name__}, not a path, a PIL image or an array")


def _channels_last(array: np.ndarray) -> np.ndarray:
    samples = array[..., None] if array.ndim == 2 else array
    if samples.ndim == 3 and samples.shape[2] > 4:
        samples = np.moveaxis(samples, 0, 2)
    if samples.ndim != 3 or samples.size == 0 or samples.shape[2] not in (1, 3, 4):
        raise ValueError(f"its shape is {array.shape}, not [height, width] with 1, 3 or 4 channels first or last")
    # Each channel has been moved by an amount of its own, so no one scale would bring the colours back.
    if samples.dtype.kind == "f" and samples.shape[2] > 1 and -10 < samples.min() < -0.25 and samples.max() < 10:
        raise ValueError(
            f"its values run from {samples.min():.3g} to {samples.max():.3g}, as if it were normalised for a network."
            " Give the picture as it was before"
        )
    return samples

"""The one rule by which wide integers and floats become 8 bits. docs/files.md states it for users."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image

Samples = Shaped[np.ndarray, "height width channels"]

# White in floats, and in 8, 10, 12, 14 and 16 bits.
_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_OVERSHOOT = 0.05  # Of the range, as resampling and a sensor's offset leave it.
# A picture that fills less of its range than this would be too dim or too flat: both cost more than a stretch.
_LEAST_REACH, _LEAST_SPAN = 1 / 2, 1 / 6
_OUTLIER_SHARE = 0.001
_NO_DATA = -9999  # Maps mark gaps with this, or with their type's lowest value.
_SAMPLED_PIXELS = 2**18
_STRIP_PIXELS = 2**18


def to_eight_bits(samples: Samples) -> Image.Image:
    """A picture from grey or RGB samples of any real type, each with or without alpha as its last channel.

    All colour channels get one scale, so hues stay. What is not a number is black.
    """
    height, width, channels = samples.shape
    if samples.dtype.kind not in "biuf":
        raise ValueError(f"its samples are of type {samples.dtype}, not integers or floats")
    if samples.dtype == np.uint8:
        return _picture(samples)
    step = math.ceil(math.sqrt(height * width / _SAMPLED_PIXELS))
    sample = samples[::step, ::step].astype(np.float64)
    colours = 1 if channels < 3 else 3
    ranges = [black_and_white(sample[..., :colours])] * colours
    if channels > colours:
        ranges.append((0, _smallest_white(np.nan_to_num(sample[..., -1]).max()) or 1))
    black, white = np.array(ranges).T
    picture = Image.new(("L", "LA", "RGB", "RGBA")[channels - 1], (width, height))
    for _, top, _, bottom in strips(picture):
        levels = (samples[top:bottom].clip(black, white) - black) * (255 / (white - black))
        picture.paste(_picture(np.rint(np.nan_to_num(levels, copy=False)).astype(np.uint8)), (0, top))
    return picture


def black_and_white(sample: Float[np.ndarray, "*places"]) -> tuple[float, float]:
    """The values to show as black and as white.

    A standard range keeps one picture darker than another, which may be what tells classes apart. So a picture is
    stretched to its own range only where no standard one suits it.

    Example:
        >>> black_and_white(np.array([300.0, 3000.0])), black_and_white(np.array([-1000.0, 0.0, 400.0]))
        ((0, 4095), (-1000.0, 400.0))
    """
    values = sample[np.isfinite(sample)]
    if not values.size:
        raise ValueError("none of its values is a finite number")
    for full in (1, 255, 65535):
        if _is_eight_bit(values, full):
            return 0, full
    low, high = _extent(values)
    white = _smallest_white(high)
    if low == high:
        return 0, white or high
    if white and low >= -_OVERSHOOT * white and high >= _LEAST_REACH * white and high - low >= _LEAST_SPAN * white:
        return 0, white
    return low, high


def strips(picture: Image.Image) -> Iterator[tuple[int, int, int, int]]:
    """Boxes that cover a picture from top to bottom. Working a strip at a time spares whole copies of a large one."""
    rows = max(_STRIP_PIXELS // picture.width, 1)
    for top in range(0, picture.height, rows):
        yield 0, top, picture.width, min(top + rows, picture.height)


def _picture(samples: Samples) -> Image.Image:
    return Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)


def _smallest_white(highest: float) -> int | None:
    return next((white for white in _WHITES if highest <= white * (1 + _OVERSHOOT)), None)


def _is_eight_bit(values: Float[np.ndarray, "count"], white: int) -> bool:
    """Whether it is an 8-bit picture in a wider type: divided by 255, as it is, or multiplied by 257."""
    if values.min() < 0 or not white / 16 <= values.max() <= white:
        return False
    levels = values * (255 / white)
    return bool(np.abs(levels - np.rint(levels)).max() < 0.1)  # Half-precision floats come this near.


def _extent(values: Float[np.ndarray, "count"]) -> tuple[float, float]:
    """The lowest and highest values, less those far from the rest: hot pixels, and a mark for "no data"."""
    rest = values[values > values.min()]
    if values.min() <= _NO_DATA and rest.size and rest.min() - values.min() > 2 * np.ptp(rest) > 0:
        values = rest
    low, high = np.quantile(values, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE], method="nearest")
    if margin := 2 * (high - low):
        values = values[(values >= low - margin) & (values <= high + margin)]
    return float(values.min()), float(values.max())

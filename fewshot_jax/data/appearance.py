"""From a decoded image to what a viewer shows: upright, opaque, and in 8-bit grey or sRGB."""

import functools
import io
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from jaxtyping import Float
from PIL import ExifTags, Image, ImageCms, ImageFilter

from fewshot_jax.data.levels import strips

Conversion = Callable[[Image.Image], Image.Image]
Colours = Float[np.ndarray, "*colours 3"]

_TURNS = {
    "2": Image.Transpose.FLIP_LEFT_RIGHT,
    "3": Image.Transpose.ROTATE_180,
    "4": Image.Transpose.FLIP_TOP_BOTTOM,
    "5": Image.Transpose.TRANSPOSE,
    "6": Image.Transpose.ROTATE_270,
    "7": Image.Transpose.TRANSVERSE,
    "8": Image.Transpose.ROTATE_90,
}
# Ink would be lost on white if hardly any of it is darker than this, and it leaves a real ground uncovered.
_LIGHT, _MOST_DARK_INK, _MOST_COVERAGE = 200, 0.01, 0.9
_SAMPLED_SIDE = 512

# Code points of ITU-T H.273, by which a HEIF file's `nclx` box names its colours.
_BT709 = 1
_PRIMARIES = {  # x and y of red, green and blue.
    _BT709: ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)),
    9: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),  # Display P3
}
_D65 = (0.3127, 0.329)
_LINEAR, _PQ, _HLG = 8, 16, 18
_TABLE_SIZE = 52  # Every fifth level.


def turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    """What its orientation tag asks for. Pillow's own function rewrites all tags, and fails on any that is mistyped."""
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Viewers show the pixels, however broken the tags are.
        return None
    tag = tag[0] if isinstance(tag, tuple | bytes) and tag else tag
    return _TURNS.get(str(tag).strip("\0 ").removesuffix(".0"))


def opaque_srgb(image: Image.Image, ground: str | None) -> Image.Image:
    """A new image of mode L or RGB, with no tags that a second reading would apply again."""
    steps: list[Conversion] = []
    mode = image.mode
    if image.has_transparency_data:
        steps.append(functools.partial(_on_ground, ground=ground or _ground_for(image)))
        mode = "RGB"
    if mode in ("RGB", "CMYK") and (to_srgb := _icc_conversion(image, mode) or _nclx_conversion(image)):
        steps.append(to_srgb)
    if not steps:
        seen = image.convert("L" if mode in ("1", "L") else "RGB")
        seen.info = {}
        return seen
    seen = Image.new("RGB", image.size)
    for box in strips(image):
        seen.paste(functools.reduce(lambda strip, step: step(strip), steps, image.crop(box)), box)
    return seen


def _with_alpha(image: Image.Image) -> Image.Image:
    return (image.convert("LA") if image.mode == "La" else image).convert("RGBA")


def _on_ground(image: Image.Image, ground: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, ground), _with_alpha(image)).convert("RGB")


def _ground_for(image: Image.Image) -> str:
    """White, unless the ink is so light that it would be lost there."""
    size = min(image.width, _SAMPLED_SIDE), min(image.height, _SAMPLED_SIDE)
    grey, alpha = np.asarray(_with_alpha(image.resize(size, Image.Resampling.NEAREST)).convert("LA")).T
    if alpha.mean() >= _MOST_COVERAGE * alpha.max():
        return "white"
    ink = grey[alpha >= 0.9 * alpha.max()]  # A stroke's soft edge often takes on the colour of the unseen ground.
    return "black" if np.mean(ink < _LIGHT) < _MOST_DARK_INK else "white"


def _icc_conversion(image: Image.Image, mode: str) -> Conversion | None:
    with suppress(KeyError, TypeError, OSError, ImageCms.PyCMSError):  # Viewers ignore a broken profile too.
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        if "sRGB" not in ImageCms.getProfileDescription(profile):
            return ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB").apply
    return None


def _nclx_conversion(image: Image.Image) -> Conversion | None:
    nclx = {} if image.info.get("icc_profile") else image.info.get("nclx_profile", {})
    primaries = nclx["color_primaries"] if nclx.get("color_primaries") in _PRIMARIES else _BT709
    transfer = nclx.get("transfer_characteristics")
    if primaries == _BT709 and transfer not in (_LINEAR, _PQ, _HLG):
        return None
    return lambda strip: strip.filter(_nclx_table(primaries, transfer))


@functools.cache
def _nclx_table(primaries: int, transfer: int | None) -> ImageFilter.Color3DLUT:
    # Red changes fastest in Pillow's tables.
    signal = np.indices((_TABLE_SIZE,) * 3).reshape(3, -1).T[:, ::-1] / (_TABLE_SIZE - 1)
    light = _to_light(signal, transfer) @ np.linalg.solve(_to_xyz(_BT709), _to_xyz(primaries)).T
    if transfer in (_PQ, _HLG):  # Highlights are many times as bright as white paper, and are eased into range.
        light = np.where(light < 0.5, light, 1 - 0.25 / np.maximum(light, 0.5))
    light = light.clip(0, 1)
    encoded = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(_TABLE_SIZE, encoded.astype(np.float32))


def _to_light(signal: Colours, transfer: int | None) -> Colours:
    """Linear light, in which white paper is 1. The curves of HDR are those of ITU-R BT.2100."""
    if transfer == _LINEAR:
        return signal
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        return nits / 203
    if transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        return scene / 0.265
    return np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _to_xyz(primaries: int) -> Float[np.ndarray, "3 3"]:
    x, y = np.array([*_PRIMARIES[primaries], _D65]).T
    columns = np.stack([x, y, 1 - x - y]) / y
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])

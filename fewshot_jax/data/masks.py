"""Label masks as people store them: black and white, indices, palettes, colours, trimaps and cut-outs."""

import io
import os
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Int, Shaped
from PIL import Image

from fewshot_jax.data.appearance import turn_to_upright
from fewshot_jax.data.images import ImageLike, as_array, describe, read_image
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path

VOID = -1
Labels = Int[np.ndarray, "height width"]

_MOST_PIXELS = 16_000_000  # A larger mask is thinned out, which bounds the memory that reading takes.
_CHANNELS = ((), (1,), (3,), (4,))
_WHITE, _PASCAL_VOID = 0xFFFFFF, 0xE0E0C0
_NOISE = 48  # How far compression moves a level or a colour.
_WIDEST_BORDER = 0.08  # Of the longer side.


class LabelMask(NamedTuple):
    """What a mask says of each pixel.

    Attributes:
        labels: 0 for the ground, `VOID` where the mask does not say, and otherwise the number that is stored.
            A mask of over 16 megapixels is thinned out to that many.
        size: the width and height of the whole mask.
        palette: red, green and blue for each label in turn, if the file has a palette.
        in_colour: whether the labels are colours, as 0xRRGGBB.
    """

    labels: Labels
    size: tuple[int, int]
    palette: tuple[int, ...] = ()
    in_colour: bool = False

    @property
    def objects(self) -> Bool[np.ndarray, "height width"]:
        """Where there is any label."""
        return self.labels > 0

    def coverage(self) -> Image.Image:
        """As a grey picture: white on any label, black on the ground, and half way where it is void."""
        return Image.fromarray(np.where(self.labels == VOID, np.uint8(128), np.uint8(255) * self.objects))

    def check_fits(self, size: tuple[int, int], name: str) -> None:
        """Refuses a mask of another width and height than its photo's."""
        if self.size != size:
            raise UserError(f"{name} is {self.size[0]}×{self.size[1]}, but its photo is {size[0]}×{size[1]}.")


def read_mask(source: ImageLike | bytes, name: str = "") -> LabelMask:
    """Reads a mask upright, and refuses one that does not say which part is the ground.

    The ground is 0, black or transparent; among colours without black, it is white. A void border is
    255 beside smaller labels, or the band of a trimap. Smoothed and compressed edges are made sharp.

    Args:
        source: a path, a file's content, a PIL image or an array.
        name: what to call it in an error.

    Returns:
        The labels.

    Example:
        >>> read_mask(np.array([[0, 255, 1, 2]])).labels.tolist()
        [[0, -1, 1, 2]]
    """
    name = name or describe(source)
    values, size, palette = _stored_values(source, name)
    if values.ndim == 3 and values.shape[2] in (2, 4):
        values = _without_alpha(values)
    if values.ndim == 3 and (values == values[..., :1]).all():
        values = values[..., 0]
    if values.ndim == 3:
        return LabelMask(_from_colours(values, name), size, in_colour=True)
    return LabelMask(_from_numbers(values if palette else _sharpened(values, name), name), size, palette)


def _stored_values(source: ImageLike | bytes, name: str) -> tuple[np.ndarray, tuple[int, int], tuple[int, ...]]:
    """The numbers in the mask, its size, and its palette if the numbers are indices into one."""
    if isinstance(source, Image.Image):
        return _image_values(source)
    if isinstance(source, bytes | str | os.PathLike):
        file = io.BytesIO(source) if isinstance(source, bytes) else expand_path(source)
        read_image(file, 1, name)  # It names the cause if the file is no image, is damaged or is too large.
        try:
            with Image.open(file) as image:
                return _image_values(image)
        except OSError:  # A kind of TIFF that only the photos' reader knows, which would rescale its numbers.
            raise UserError(f"{name} is stored in a way that hides its labels. Save it as a PNG.") from None
    array = as_array(source)
    if array.ndim == 3 and len(array) == 1 and array.shape[2] > 4:  # PyTorch puts the channel first.
        array = array[0]
    if array.dtype.kind not in "biuf" or not array.size or array.ndim < 2 or array.shape[2:] not in _CHANNELS:
        raise UserError(f"{name} is no mask: it is an array of {array.dtype} with the shape {array.shape}.")
    step = _thinning(array.shape[0] * array.shape[1])
    return _whole_numbers(array[::step, ::step]), (array.shape[1], array.shape[0]), ()


def _thinning(pixels: int) -> int:
    return int(np.ceil((pixels / _MOST_PIXELS) ** 0.5))


def _image_values(image: Image.Image) -> tuple[np.ndarray, tuple[int, int], tuple[int, ...]]:
    if (turn := turn_to_upright(image)) is not None:
        image = image.transpose(turn)
    size, step = image.size, _thinning(image.width * image.height)
    image = image.resize((max(size[0] // step, 1), max(size[1] // step, 1)), Image.Resampling.NEAREST)
    if image.mode == "P" and _indices_are_labels(image):
        return np.asarray(image, np.int32), size, tuple(image.getpalette() or (0, 0, 0))
    if image.mode not in ("1", "L", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA")
    return _whole_numbers(np.asarray(image)), size, ()


def _indices_are_labels(image: Image.Image) -> bool:
    """Annotation tools give index 0 to the ground. Programs that shrink a PNG number its colours as they come."""
    used = np.unique(np.asarray(image))
    swatch = image.resize((len(used), 1))
    swatch.putdata(used.tolist())
    colours = np.asarray(swatch.convert("RGBA"), np.int32)[0]
    blank = colours[:, 3] == 0 if colours[:, 3].min() == 0 else colours[:, :3].max(1) == 0
    levels_of_grey = len(used) > 3 and (colours[:, :3] == colours[:, :1]).all() and colours[:, 0].max() > 0
    return not levels_of_grey and (not blank.any() or (used[0] == 0 and blank[0]))


def _whole_numbers(array: np.ndarray) -> Int[np.ndarray, "..."]:
    if array.dtype.kind == "f":
        array = np.nan_to_num(array, nan=VOID)
        array = np.rint(array * 255 if array.max() <= 1 and (array % 1).any() else array)
    return array.astype(np.int32)


def _without_alpha(values: Int[np.ndarray, "height width channels"]) -> np.ndarray:
    colours, alpha = values[..., :-1], values[..., -1]
    if alpha.min() == alpha.max():
        return colours
    painted = alpha > alpha.max() / 2
    paints = np.unique(_packed(colours)[alpha == alpha.max()])
    # One paint may be black, and a cut-out has the photo's own colours. A few paints are labels.
    return colours * painted[..., None] if 1 < len(paints) <= 16 else 255 * painted.astype(np.int32)


def _packed(values: np.ndarray) -> Labels:
    return values if values.ndim == 2 else values[..., 0] << 16 | values[..., 1] << 8 | values[..., 2]


def _sharpened(values: Shaped[np.ndarray, "height width *channels"], name: str) -> Labels:
    """Each pixel as one number. If most occur only along edges, they go to the nearest that fills an area."""
    packed = _packed(values)
    kinds, first, index, counts = np.unique(packed, return_index=True, return_inverse=True, return_counts=True)
    inner = (packed[:-1, :-1] == packed[1:, :-1]) & (packed[:-1, :-1] == packed[:-1, 1:])
    solid = np.bincount(index[:-1, :-1][inner], minlength=len(kinds)) > 0.3 * counts
    points = values.reshape(packed.size, -1)[first]
    if len(kinds) < 5 or solid.mean() > 0.6 or np.ptp(points, axis=0).max() < 2 * _NOISE:
        return packed

    def distances(kind: int) -> np.ndarray:
        return np.abs(points - points[kind]).max(1)

    main = [int(counts.argmax())]
    near = distances(main[0])
    # The value furthest from the ground comes last: an object may be too thin to fill any area.
    candidates = np.flatnonzero(solid & (counts > 0.02 * counts[near > _NOISE].sum()))
    for kind in candidates[np.argsort(-counts[candidates])]:
        if distances(kind)[main].min() > _NOISE:
            main.append(int(kind))
    if len(main) == 1:
        main.append(int(near.argmax()))
    apart = np.stack([distances(kind) for kind in main])
    if counts[apart.min(0) <= _NOISE // 4].sum() < 0.7 * packed.size:
        raise UserError(f"{name} looks like a photo, not a mask: it has {len(kinds):,} shades, and few flat areas.")
    snapped = np.where(points[main].max(1) <= _NOISE, 0, kinds[main])
    return snapped[apart.argmin(0)][index]


def _from_colours(colours: Int[np.ndarray, "height width 3"], name: str) -> Labels:
    labels = _sharpened(colours, name)
    if not (labels == 0).any():
        if not (labels == _WHITE).any():
            raise UserError(f"{name} has neither black nor white, so it does not say which colour is ground.")
        labels = np.where(labels == _WHITE, 0, labels)
    return np.where(labels == _PASCAL_VOID, VOID, labels)


def _from_numbers(labels: Labels, name: str) -> Labels:
    labels = np.maximum(labels, VOID)
    present = np.unique(labels[labels != VOID]).tolist()
    if present == [1, 2, 3] and _is_border(labels, inside=1, border=3, outside=2, even=False):  # Oxford-IIIT Pet's.
        return np.array([0, 1, 0, VOID, VOID])[labels]
    if present in ([0, 127, 255], [0, 128, 255]) and _is_border(labels, 255, present[1], 0, even=True):
        return np.where(labels == present[1], VOID, labels)
    # Labels that count up from 1 leave a gap below 255. Levels that were spread out to be seen do not.
    if len(present) > 2 and present[-1] in (255, 65535) and present[1] < min(present[-1] - present[-2], 60):
        labels, present = np.where(labels == present[-1], VOID, labels), present[:-1]
    if 0 not in present and present not in ([1], [255], [65535]):
        listed = ", ".join(map(str, present[:6]))
        raise UserError(f"{name} has the values {listed} and no 0, so it does not say which is the ground.")
    return labels


def _is_border(labels: Labels, inside: int, border: int, outside: int, even: bool) -> bool:
    """Whether `border` keeps the two others apart and, if `even`, is a narrow band of one width."""
    to_inside, to_outside = (scipy.ndimage.distance_transform_edt(labels != each) for each in (inside, outside))
    outline = labels[to_inside == 1]
    if (outline == outside).mean() > 0.1:
        return False
    narrowest, widest = np.percentile((to_inside + to_outside)[labels == border], [10, 75])
    return not even or widest <= min(1.5 * narrowest, _WIDEST_BORDER * max(labels.shape))

"""Made-up groups of photos to train on, with what a few dozen real subjects seldom show.

Those are objects of unlike parts, parts as pale as the ground, and other things that an example does not hold.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFilter

from fewshot_jax.data.coseg import MaskedSet

Random = np.random.Generator
Reach = float | tuple[float, float]  # From the middle, as shares of the width and the height.
Kind = Callable[[Random], Image.Image]  # Gives another thing of one kind, on a transparent ground.

PHOTOS_IN_A_GROUP = 2
_SIDE, _THING_SIDE = 336, 256
_DRAWN_SHARE, _FILMED_SHARE = 0.4, 0.3


class Scene(NamedTuple):
    photo: Image.Image
    mask: Image.Image


class _Paint(NamedTuple):
    colour: Float[np.ndarray, "3"]
    grain: int  # Blotches along a side.
    contrast: float

    @classmethod
    def any(cls, random: Random, near: "_Paint | None" = None) -> "_Paint":
        grey = near.colour + random.choice([-1, 1]) * random.uniform(10, 40) if near else random.uniform(20, 250)
        colour = (grey + random.normal(0, 10 if near else 35, 3)).clip(5, 250)
        return cls(colour, round(2 ** random.uniform(1.5, 7)), 2 ** random.uniform(0, 3.5 if near else 5))

    def spread(self, random: Random, side: int) -> Image.Image:
        blotches = random.normal(size=(self.grain, self.grain, 1)) + random.normal(0, 0.3, (self.grain, self.grain, 3))
        colours = self.colour + random.normal(0, 6, 3) + self.contrast * blotches
        return Image.fromarray(colours.clip(0, 255).astype(np.uint8)).resize((side, side), Image.Resampling.BICUBIC)


def made_up_group(number: int, real: MaskedSet) -> list[Scene]:
    """Photos of one subject, which is drawn or else cut out of a real group. `number` is their seed."""
    random = np.random.default_rng(number)
    ground, style = _Paint.any(random), random.random()
    is_drawn, is_filmed = style < _DRAWN_SHARE, style > 1 - _FILMED_SHARE
    if is_drawn:
        subject, strangers = _drawn_kind(random, ground), [_drawn_kind(random, ground) for _ in range(2)]
    else:
        own, *others = random.permutation(len(real.names)).tolist()
        others = [each for each in others if real.groups[each] != real.groups[own]]
        subject = _real_kind(real, own)
        strangers = [_real_kind(real, others[0]), _recoloured(subject, int(random.integers(50, 206)))]
    size, scenes = random.uniform(0.25, 0.75), []
    for index in range(PHOTOS_IN_A_GROUP):
        if is_drawn:
            photo = ground.spread(random, _SIDE)
        else:
            place = others[1 if is_filmed else 1 + index]
            photo = _some_part(random, real.photo(random.choice(real.select([place]).rows)))
        if is_filmed:
            photo = _with_onlookers(random, photo, subject if number % 2 else strangers[0], size)
        mask = Image.new("L", photo.size)
        for kind in strangers:
            crowd, scale = (random.random() < 0.5) * random.integers(1, 13 if is_drawn else 4), random.uniform(0.2, 0.8)
            for _ in range(crowd):
                _place(random, kind(random), size * scale, 0.5, photo)
        for count in itertools.count():
            _place(random, subject(random), size / (1 + count / 2), 0.15 + 0.3 * bool(count), photo, mask)
            if random.random() > 0.2:
                break
        scenes.append(Scene(_photographed(random, photo), mask))
    return scenes


def _drawn_kind(random: Random, ground: _Paint) -> Kind:
    """A blob that may have limbs, and spots of other paints."""
    body = _Paint.any(random, ground if random.random() < 0.45 else None)
    spots = [(_Paint.any(random), random.integers(1, 5), random.uniform(0.3, 0.8)) for _ in range(random.integers(3))]
    roughness, limbs = 2 ** random.uniform(-5, -1.5), max(int(random.integers(-6, 6)), 0)
    radius, thickness = _THING_SIDE * (0.22 if limbs else 0.4), random.integers(4, 24)

    def thing(random: Random) -> Image.Image:
        centre, picture = np.full(2, _THING_SIDE / 2), body.spread(random, _THING_SIDE)
        outline = _blob(random, centre, radius, roughness)
        for _ in range(limbs):
            joints = centre + np.cumsum(random.normal(0, 0.18 * _THING_SIDE, (3, 2)) * [[0], [1], [1]], 0)
            ImageDraw.Draw(outline).line(joints.ravel().tolist(), 255, int(thickness), "curve")
        for paint, count, share in spots:
            for _ in range(count):
                place = centre + random.normal(0, 0.3 * radius, 2)
                spot = _blob(random, place, share * radius / count**0.5, 0.15)
                picture.paste(paint.spread(random, _THING_SIDE), mask=spot)
        picture.putalpha(outline)
        return picture

    return thing


def _blob(random: Random, centre: Float[np.ndarray, "2"], radius: float, roughness: float) -> Image.Image:
    angles, waves = np.linspace(0, 2 * np.pi, 120), np.arange(2, 9)[:, None]
    ripples = random.normal(0, roughness, waves.shape) * 2 / waves * np.cos(waves * angles + 7 * random.random((7, 1)))
    points = centre + (radius * np.exp(ripples.sum(0)) * [np.cos(angles), np.sin(angles)]).T
    blob = Image.new("L", (_THING_SIDE, _THING_SIDE))
    ImageDraw.Draw(blob).polygon(points.ravel().tolist(), 255)
    return blob


def _real_kind(real: MaskedSet, group: int) -> Kind:
    def thing(random: Random) -> Image.Image:
        row = random.choice(real.select([group]).rows)
        picture = real.photo(row)
        picture.putalpha(real.label_mask(row).coverage().resize(picture.size))
        return picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else picture

    return thing


def _recoloured(kind: Kind, turn: int) -> Kind:
    """The other team: the same kind, with its hues turned and its light and dark parts changed about."""

    def thing(random: Random) -> Image.Image:
        picture = kind(random)
        hue, saturation, value = picture.convert("RGB").convert("HSV").split()
        bands = hue.point(lambda level: (level + turn) % 256), saturation.point(lambda level: min(level + 70, 255))
        other = Image.merge("HSV", (*bands, value)).convert("RGB")
        other.putalpha(picture.getchannel("A"))
        return other

    return thing


def _some_part(random: Random, photo: Image.Image) -> Image.Image:
    cut = random.uniform(0, 0.3, (2, 2)) * photo.size
    return photo.resize((_SIDE, _SIDE), box=(*cut[0], *(photo.size - cut[1])))


def _with_onlookers(random: Random, photo: Image.Image, kind: Kind, size: float) -> Image.Image:
    """A filmed subject keeps its ground, and may have others of its kind behind it: smaller, and less sharp."""
    crowded, scale = photo.copy(), random.uniform(0.3, 0.6)
    for _ in range(random.integers(2, 12)):
        _place(random, kind(random), size * scale, (0.5, 0.15), crowded)
    return Image.blend(photo, crowded, random.uniform(0.7, 1)).filter(ImageFilter.GaussianBlur(random.uniform(0, 1.5)))


def _place(
    random: Random, thing: Image.Image, size: float, reach: Reach, photo: Image.Image, mask: Image.Image | None = None
) -> None:
    """Pastes a thing, whose longer side becomes about `size` of the photo's, within `reach` of the middle."""
    thing = thing.crop(thing.getbbox())
    scale = size * random.uniform(0.75, 1.25) * _SIDE / max(thing.size)
    thing = thing.resize((max(round(scale * thing.width), 1), max(round(scale * thing.height), 1)))
    left, top = (_SIDE * (0.5 + random.uniform(-1, 1, 2) * reach) - np.divide(thing.size, 2)).astype(int).tolist()
    photo.paste(thing, (left, top), thing)
    if mask:
        mask.paste(255, (left, top), thing)


def _photographed(random: Random, photo: Image.Image) -> Image.Image:
    """With a lens's blur and a sensor's noise, which also hide that things were pasted."""
    blurred = np.asarray(photo.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1.3))))
    noisy = blurred + random.normal(0, random.uniform(0, 3), blurred.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))

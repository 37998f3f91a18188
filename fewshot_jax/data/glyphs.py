"""A set that needs no download: a class for each character, drawn in the fonts that matplotlib ships."""

import unicodedata
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.cache import Classes, cached_image_set, stamp
from fewshot_jax.data.collection import as_listed, decode
from fewshot_jax.data.image_set import Splits, split_by_share
from fewshot_jax.data.images import pixel_format, to_pixels

FEWEST_FONTS = 10
_FONT_SIZE, _OUTLINE_SIZE = 56, 16
# Two drawings in one font are look-alikes from this correlation of their ink upwards.
_LOOK_ALIKE = 0.95
# So many fonts must agree, unless one draws both the same: likeness in one font alone can be chance.
_VOTES = 3

Drawings = dict[Path, Image.Image]  # by font


def load_glyphs(config: DataConfig, ways: int) -> Splits:
    """The characters, divided as a folder of them would be."""
    import matplotlib

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = sorted([*folder.glob("DejaVu*.ttf"), *folder.glob("STIXGeneral*.ttf")])

    def draw() -> Classes:
        for name, drawings in _merge_look_alikes(_draw_characters(fonts), fonts).items():
            # Fonts of one family share some drawings, and a query must not be a copy of an example.
            distinct = {drawing.tobytes(): drawing for drawing in drawings.values()}
            if len(distinct) >= FEWEST_FONTS:
                yield as_listed(name, (decode(each, config) for each in distinct.values()))

    everything = cached_image_set(["glyphs", pixel_format(config)], stamp(fonts, folder), draw)
    return split_by_share(everything, config, ways)


def _draw_characters(fonts: list[Path]) -> dict[str, Drawings]:
    from matplotlib.ft2font import FT2Font

    # Letters and digits, less those that are another one with an accent or in another style.
    characters: dict[str, list[Path]] = {}
    for font in fonts:
        for character in map(chr, FT2Font(str(font)).get_charmap()):
            if unicodedata.category(character) in ("Lu", "Ll", "Lo", "Nd") and not unicodedata.decomposition(character):
                characters.setdefault(character, []).append(font)
    faces = {font: ImageFont.truetype(font, _FONT_SIZE, layout_engine=ImageFont.Layout.BASIC) for font in fonts}
    return {
        character: {font: _draw(character, faces[font]) for font in characters[character]}
        for character in sorted(characters)
        if len(characters[character]) >= FEWEST_FONTS
    }


def _draw(character: str, face: ImageFont.FreeTypeFont) -> Image.Image:
    """Black on white, centred on its ink, and filling the square but for a border."""
    canvas = Image.new("L", (3 * _FONT_SIZE,) * 2)
    ImageDraw.Draw(canvas).text((_FONT_SIZE, _FONT_SIZE), character, fill=255, font=face)
    ink = canvas.crop(canvas.getbbox())
    side = round(1.3 * max(ink.size))
    square = Image.new("L", (side, side))
    square.paste(ink, ((side - ink.width) // 2, (side - ink.height) // 2))
    return ImageOps.invert(square)


def _merge_look_alikes(characters: dict[str, Drawings], fonts: list[Path]) -> dict[str, Drawings]:
    """Latin A and Greek Alpha must not fall on two sides of a split, so they become one class."""
    from scipy.sparse.csgraph import connected_components

    names = list(characters)
    alike = np.zeros((len(names), len(names)), int)
    for font in fonts:
        present = [index for index, name in enumerate(names) if font in characters[name]]
        if len(present) > 1:
            outlines = [to_pixels(characters[names[index]][font], _OUTLINE_SIZE, 1).ravel() for index in present]
            correlations = np.corrcoef(outlines)
            alike[np.ix_(present, present)] += np.where(correlations > 0.9999, _VOTES, correlations >= _LOOK_ALIKE)
    count, components = connected_components(alike >= _VOTES)
    merged = {}
    for component in range(count):
        members = [names[index] for index in np.flatnonzero(components == component)]
        merged["".join(members)] = {
            font: drawing for member in reversed(members) for font, drawing in characters[member].items()
        }
    return merged

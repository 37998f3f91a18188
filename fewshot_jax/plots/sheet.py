"""Many captioned thumbnails as one picture."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont, ImageOps

from fewshot_jax.plots.fonts import legible
from fewshot_jax.storage.outputs import writing

TILE = 160
MOST_CELLS = 1000
_CAPTION, _GAP, _TILES_IN_A_ROW = 32, 10, 8


class Cell(NamedTuple):
    """Pictures side by side, over a caption that is red if `alarming`."""

    pictures: Sequence[Image.Image]
    caption: str  # Up to two lines.
    alarming: bool = False


def thumbnail(image: Image.Image) -> Image.Image:
    """The whole picture on a white square of `TILE` pixels."""
    return ImageOps.pad(image.convert("RGB"), (TILE, TILE), color="white")


def save_sheet(path: Path, cells: Sequence[Cell], overwrite: bool = False) -> None:
    """Saves cells in rows, as a PNG or JPEG according to the path's suffix.

    Args:
        path: where to save it.
        cells: up to `MOST_CELLS`, each with the same number of pictures from `thumbnail`.
        overwrite: whether a file other than an earlier sheet may be replaced.
    """
    tiles = len(cells[0].pictures)
    columns = min(_TILES_IN_A_ROW // tiles, len(cells))
    width, height = tiles * TILE + _GAP, TILE + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * width, math.ceil(len(cells) / columns) * height), "white")
    sized = functools.cache(functools.partial(ImageFont.truetype, size=12))
    for index, cell in enumerate(cells):
        patch = Image.new("RGB", (tiles * TILE, TILE + _CAPTION), "white")  # Crops a long caption.
        for position, picture in enumerate(cell.pictures):
            patch.paste(picture, (position * TILE, 0))
        caption, font = legible(cell.caption)
        ImageDraw.Draw(patch).text((0, TILE + 1), caption, "firebrick" if cell.alarming else "black", sized(font))
        sheet.paste(patch, (index % columns * width + _GAP // 2, index // columns * height + _GAP // 2))
    with writing(path, "sheet", overwrite) as stream:
        sheet.save(stream, Image.registered_extensions()[path.suffix.lower()])

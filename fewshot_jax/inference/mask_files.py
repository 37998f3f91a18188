"""Co-segmenting a folder into another, with no file written over a photo or over another's mask."""

import collections
import unicodedata
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot_jax.console import printable
from fewshot_jax.data.folder import image_files
from fewshot_jax.errors import UserError
from fewshot_jax.files import check_writable, replacing
from fewshot_jax.inference.segmenter import CoSegmenter, Segmentation
from fewshot_jax.plots.sheet import MOST_CELLS, TILE, Cell, save_sheet, thumbnail
from fewshot_jax.segmentation.masks import overlay
from fewshot_jax.threads import map_ahead

SHEET, CUTOUTS = "overlays.jpg", "cutouts"


def mask_names(photos: list[Path]) -> list[Path]:
    """`<stem>.png`, or where stems clash `<name>.png`, numbered if even that does."""

    def key(path: Path) -> str:
        """As the file systems of macOS and Windows compare names."""
        return unicodedata.normalize("NFC", str(path)).casefold()

    plain = [photo.with_suffix(".png") for photo in photos]
    uses = collections.Counter(map(key, plain))
    taken, names = set(uses), []
    for photo, name in zip(photos, plain, strict=True):
        if uses[key(name)] > 1:
            options = (
                photo.with_name(f"{photo.name}{f'.{n}' if n > 1 else ''}.png") for n in range(1, len(photos) + 2)
            )
            name = next(option for option in options if key(option) not in taken)
            taken.add(key(name))
        names.append(name)
    return names


def segment_folder(
    folder: Path, out: Path, model: str | Path = "coseg", cutouts: bool = False
) -> dict[Path, Path | None]:
    """Returns each photo's mask file, or None where the mask that was written is empty."""
    if out.resolve() == folder.resolve():
        raise UserError("--out must not be the photos' own folder.")
    # Masks from an earlier run, in a subfolder, are no photos.
    earlier = out.resolve() if (out / SHEET).exists() and out.resolve().is_relative_to(folder.resolve()) else None
    photos = [file for file in image_files(folder) if not (earlier and file.resolve().is_relative_to(earlier))]
    names = mask_names([photo.relative_to(folder) for photo in photos])
    outputs = [out / SHEET, *(out / name for name in names), *(out / CUTOUTS / name for name in names if cutouts)]
    if clashes := {path.resolve() for path in outputs} & {photo.resolve() for photo in photos}:
        raise UserError(f"{min(clashes)} is one of the photos, and would be overwritten. Choose another --out.")
    check_writable(out / SHEET)

    def write(item: tuple[Path, Path, Segmentation]) -> Cell:
        photo, name, result = item
        mask = Image.fromarray(result.mask).convert("L")
        for path, image in ((out / name, mask), *([(out / CUTOUTS / name, result.cutout())] if cutouts else [])):
            with replacing(path) as stream:
                image.save(stream, "PNG", compress_level=1)
        small = (each.reduce(max(max(mask.size) // (2 * TILE), 1)) for each in (result.image, mask))
        picture, empty = overlay(next(small), np.asarray(next(small)) > 127), not result.mask.any()
        return Cell([thumbnail(picture)], printable(photo.name) + "\nno common object" * empty, empty)

    cells = list(map_ahead(write, zip(photos, names, CoSegmenter(model).stream(photos), strict=True)))
    save_sheet(out / SHEET, cells[:MOST_CELLS])
    return {
        photo: None if cell.alarming else out / name for photo, name, cell in zip(photos, names, cells, strict=True)
    }

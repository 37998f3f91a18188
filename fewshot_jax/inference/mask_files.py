"""Segmenting a folder into another, with no file written over a photo or over another's mask."""

import collections
import heapq
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from fewshot_jax.data.folder import image_files
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path, folded
from fewshot_jax.inference.given_masks import Example, as_pairs
from fewshot_jax.inference.segmenter import CoSegmenter, OnError, Segmentation
from fewshot_jax.plots.sheet import MOST_CELLS, Cell, save_sheet, thumbnail
from fewshot_jax.segmentation.masks import overlay
from fewshot_jax.storage.outputs import Kind, check_outputs, is_own, writing
from fewshot_jax.threads import Budget, map_ahead

SHEET, CUTOUTS = "overlays.jpg", "cutouts"
DOUBTFUL = 0.6
_PIXELS_BEING_WRITTEN = 50_000_000


class MaskFile(NamedTuple):
    """A mask that has been written. `confidence`, `subject` and `found` are as in `Segmentation`."""

    photo: Path
    mask: Path
    found: bool
    confidence: float
    subject: int | None


def mask_names(photos: list[Path]) -> list[Path]:
    """`<stem>.png`, or where stems clash `<name>.png`, numbered if even that does."""
    plain = [photo.with_suffix(".png") for photo in photos]
    uses = collections.Counter(map(folded, plain))
    taken, names = set(uses), []
    for photo, name in zip(photos, plain, strict=True):
        if uses[folded(name)] > 1:
            options = (
                photo.with_name(f"{photo.name}{f'.{n}' if n > 1 else ''}.png") for n in range(1, len(photos) + 2)
            )
            name = next(option for option in options if folded(option) not in taken)
            taken.add(folded(name))
        names.append(name)
    return names


def segment_folder(
    folder: str | Path,
    out: str | Path,
    model: str | Path = "coseg",
    cutouts: bool = False,
    examples: Iterable[Example] = (),
    overwrite: bool = False,
    on_mask: Callable[[MaskFile], object] | None = None,
    on_error: OnError = None,
    precision: str | None = None,
) -> dict[Path, Path | None]:
    """Writes a mask for each photo in a folder, and a sheet of overlays with the doubtful ones first.

    Args:
        folder: the photos, which may lie in subfolders.
        out: the folder to write to.
        model: as for `CoSegmenter`.
        cutouts: whether to write each object on a transparent ground too.
        examples: as for `CoSegmenter.segment`.
        overwrite: whether files other than this function's earlier outputs may be replaced.
        on_mask: if given, it is told of each mask once that is written.
        on_error: as for `CoSegmenter.stream`.
        precision: as for `CoSegmenter`.

    Returns:
        Each photo's mask file, or None where the mask that was written is empty.

    Example:
        >>> segment_folder("photos", "photos")
        Traceback (most recent call last):
        fewshot_jax.errors.UserError: --out must not be the photos' own folder.
    """
    folder, out = expand_path(folder), expand_path(out)
    if out.resolve() == folder.resolve():
        raise UserError("--out must not be the photos' own folder.")
    examples = as_pairs(examples)
    given = [[expand_path(part) if isinstance(part, str | os.PathLike) else None for part in pair] for pair in examples]
    photos = _photos(folder, out, {pair[-1].resolve() for pair in given if pair[-1]})
    names = mask_names([photo.relative_to(folder) for photo in photos])
    outputs: list[tuple[Path, Kind]] = [(out / SHEET, "sheet"), *((out / name, "mask") for name in names)]
    outputs += [(out / CUTOUTS / name, "cutout") for name in names if cutouts]
    check_outputs(outputs, overwrite, [*photos, *(file for pair in given for file in pair if file)])
    budget = Budget(_PIXELS_BEING_WRITTEN)

    def save(path: Path, kind: Kind, image: Image.Image) -> None:
        with writing(path, kind, overwrite) as stream:
            image.save(stream, "PNG", compress_level=1)

    def write(result: Segmentation) -> tuple[MaskFile, Cell]:
        photo, name = photos[result.index], names[result.index]
        with budget.share() as reserve:
            reserve(result.size[0] * result.size[1])
            save(out / name, "mask", result.legend.as_image(result.outline.draw(result.size)))
            if cutouts:
                with result.opened_cutout() as cutout:
                    save(out / CUTOUTS / name, "cutout", cutout)
        return MaskFile(photo, out / name, result.found, result.confidence, result.subject), _cell(photo, result)

    masks, doubtful = {}, list[tuple[float, Path, Cell]]()
    for written, cell in map_ahead(write, CoSegmenter(model, precision).stream(photos, examples, on_error)):
        masks[written.photo] = written.mask if written.found else None
        keep = heapq.heappush if len(doubtful) < MOST_CELLS else heapq.heappushpop
        keep(doubtful, (-written.confidence, written.photo, cell))
        if on_mask:
            on_mask(written)
    if doubtful:
        save_sheet(
            out / SHEET, [cell for *_, cell in sorted(doubtful, key=lambda each: (-each[0], each[1]))], overwrite
        )
    return masks


def _photos(folder: Path, out: Path, given_masks: set[Path]) -> list[Path]:
    """The folder's images, but for the examples' masks and what earlier runs wrote there."""
    earlier = out.resolve() if (out / SHEET).exists() and out.resolve().is_relative_to(folder.resolve()) else None

    def is_photo(file: Path) -> bool:
        if file.resolve() in given_masks or (file.name == SHEET and is_own(file, "sheet")):
            return False
        # Cut-outs are photos only where they are asked for themselves.
        kinds: list[Kind] = ["mask", "cutout"] if CUTOUTS in file.relative_to(folder).parts else ["mask"]
        is_output = file.suffix == ".png" and any(is_own(file, kind) for kind in kinds)
        return not (is_output or (earlier and file.suffix == ".png" and file.resolve().is_relative_to(earlier)))

    if not (photos := list(filter(is_photo, image_files(folder)))):
        raise UserError(f"{folder} holds masks, but no photos.")
    return photos


def _cell(photo: Path, result: Segmentation) -> Cell:
    picture = overlay(result.preview, result.outline.draw(result.preview.size))
    note = "" if result.found else ", empty"
    note += f", subject {result.subject + 1}" if result.subject else ""
    caption = f"{photo.name}\nconfidence {result.confidence:.2f}{note}"
    return Cell([thumbnail(picture)], caption, result.confidence < DOUBTFUL or not result.found)

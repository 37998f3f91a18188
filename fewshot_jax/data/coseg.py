"""Groups of photos with masks: iCoseg (Batra et al. 2010), and users' own groups in its layout."""

import dataclasses
import io
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import track
from fewshot_jax.data.cache import Classes, StoredClass, cached_image_set, stamp
from fewshot_jax.data.downloads import files_of, obtain, read_archive
from fewshot_jax.data.identity import image_identity
from fewshot_jax.data.image_set import ImageSet, Splits, shuffled_order, split_by_share, split_classes
from fewshot_jax.data.images import SUFFIXES, read_image, to_pixels
from fewshot_jax.data.masks import LabelMask, read_mask
from fewshot_jax.errors import UserError

ICOSEG = "icoseg"
URL = "http://chenlab.ece.cornell.edu/projects/touch-coseg/CMU_Cornell_iCoseg_dataset.zip"
FOLDS = 3
_DETAILED_SIDE = 1000  # A close-up needs no more pixels along the photo's shorter side.
_ICOSEG_PHOTOS = 643
# By the start of the group's name. A subject stays on one side of a split, and is never its own negative.
_SUBJECTS = {
    "bears": ("002", "brown_bear"),
    "elephants": ("021",),
    "pandas": ("023", "029"),
    "helicopters": ("025 Airshows-helicopter",),
    "cheetahs": ("028",),
    "balloons": ("041",),
    "geese": ("022",),
    "planes": ("025 Airshows-planes", "026"),
    "cars": ("015",),
    "kites": ("032", "033", "034", "035"),
    "stonehenge": ("009", "012"),
    "taj mahal": ("017", "018"),
    "gymnasts": ("036",),
    "skaters": ("037", "038", "046"),
    "footballers": ("014", "039"),
    "kendo": ("049", "050"),
}
_TEST_SUBJECTS = ("bears", "elephants", "pandas", "helicopters", "cheetahs", "balloons")
_VALIDATION_SUBJECTS = ("geese", "planes", "cars", "kites")


@dataclasses.dataclass(frozen=True, eq=False)
class MaskedSet(ImageSet):
    """Classes are named `subject/group`, and images are RGB with the mask as a fourth channel."""

    # For each row, so that close-ups are cut and scores are taken at the photo's own size.
    photo_files: Sequence[bytes] = ()
    mask_files: Sequence[bytes] = ()

    def photo(self, row: int) -> Image.Image:
        """A row's photo, at its own size unless that is huge."""
        return read_image(io.BytesIO(self.photo_files[row]), _DETAILED_SIDE).convert("RGB")

    def label_mask(self, row: int) -> LabelMask:
        """A row's mask, with any void."""
        return read_mask(self.mask_files[row])

    def mask(self, row: int) -> Bool[np.ndarray, "height width"]:
        """Where a row's object is, at the mask's own size."""
        return self.label_mask(row).objects


class _Photo(NamedTuple):
    image: PurePosixPath
    mask: PurePosixPath


def load_groups(config: DataConfig, ways: int) -> Splits:
    if config.pad or config.crop_to_ink or config.channels != 3:
        raise UserError(
            "Co-segmentation reads whole colour photos: it needs data.channels=3, data.pad=false and"
            " data.crop_to_ink=false."
        )
    location = obtain(ICOSEG, URL, None) if config.source == ICOSEG else Path(config.source)
    members = read_archive(location, tuple(SUFFIXES))
    groups = _pair_up(location, list(members), config.source == ICOSEG)
    photos = [photo for group in groups.values() for photo in group]
    if config.source == ICOSEG and len(photos) != _ICOSEG_PHOTOS:
        raise UserError(f"{location} holds {len(photos)} photos, not iCoseg's {_ICOSEG_PHOTOS}.")

    def with_mask(photo: _Photo) -> np.ndarray:
        image = read_image(io.BytesIO(members[photo.image]), name=f"{location / photo.image}")
        mask = read_mask(members[photo.mask], f"{location / photo.mask}")
        mask.check_fits(image.size, f"{location / photo.mask}")
        return with_coverage(image, mask.coverage(), config.size)

    def decode() -> Classes:
        for name, group in track(groups.items(), len(groups), "Reading groups"):
            # By these a test refuses a photo that training saw in another group.
            identities = [image_identity(io.BytesIO(members[each.image]), f"{location / each.image}") for each in group]
            yield StoredClass(name, map(with_mask, group), identities)

    images = cached_image_set([location, config.size, "masked groups"], stamp(files_of(location)), decode)
    photo_files, mask_files = ([members[path] for path in paths] for paths in zip(*photos, strict=True))
    everything = MaskedSet(**vars(images), photo_files=photo_files, mask_files=mask_files)
    splits = _split(everything, config, ways)
    if config.images_per_class:
        return dataclasses.replace(splits, train=splits.train.part(0, config.images_per_class))
    return splits


def with_coverage(photo: Image.Image, mask: Image.Image, size: int) -> UInt8[np.ndarray, "size size 4"]:
    """A photo stretched to a square, with the object's share of each pixel as a fourth channel."""
    return np.dstack([to_pixels(photo, size, 3), np.asarray(mask.resize((size, size), Image.Resampling.BOX))])


def _pair_up(location: Path, paths: list[PurePosixPath], is_icoseg: bool) -> dict[str, list[_Photo]]:
    """Each photo in images/GROUP with the PNG of its stem in ground_truth/GROUP."""

    def under(folder: str) -> list[PurePosixPath]:
        return [path for path in paths if path.parts[-3:-2] == (folder,)]

    masks = {(path.parent.name, path.stem): path for path in under("ground_truth") if path.suffix.lower() == ".png"}
    groups: dict[str, list[_Photo]] = {}
    for image in under("images"):
        group = image.parent.name
        if (group, image.stem) not in masks:
            expected = location / image.parents[2] / "ground_truth" / group / f"{image.stem}.png"
            raise UserError(f"{location / image} has no mask: {expected} is missing.")
        subjects = (subject for subject, starts in _SUBJECTS.items() if is_icoseg and group.startswith(starts))
        groups.setdefault(f"{next(subjects, group)}/{group}", []).append(_Photo(image, masks[group, image.stem]))
    if not groups:
        raise UserError(f"{location} needs photos in images/GROUP/ and their PNG masks in ground_truth/GROUP/.")
    return groups


def _split(everything: MaskedSet, config: DataConfig, ways: int) -> Splits:
    def of(subjects: Sequence[str]) -> list[int]:
        return [index for index, subject in enumerate(everything.groups) if subject in subjects]

    if config.fold is not None:
        if config.fold >= FOLDS:
            raise UserError(f"data.fold must be below {FOLDS}.")
        subjects = sorted(set(everything.groups))
        return split_classes(
            everything, (), of([subjects[i] for i in shuffled_order(subjects)[config.fold :: FOLDS]]), config
        )
    if config.source == ICOSEG:
        return split_classes(everything, of(_VALIDATION_SUBJECTS), of(_TEST_SUBJECTS), config)
    return split_by_share(everything, config, ways)

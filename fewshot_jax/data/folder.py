"""A folder with a subfolder of images for each class."""

import itertools
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import console, track
from fewshot_jax.data.cache import Classes, cached_image_set, in_content_order, stamp
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.data.images import SUFFIXES, pixel_format, read_pixels
from fewshot_jax.data.tables import TABLE_SUFFIXES, read_table
from fewshot_jax.errors import UserError
from fewshot_jax.threads import map_ahead


def is_clutter(name: str) -> bool:
    """What operating systems and notebooks leave among the pictures."""
    return name.startswith(".") or name == "__MACOSX"


def _is_image(name: str) -> bool:
    return not is_clutter(name) and Path(name).suffix.lower() in SUFFIXES


def image_files(folder: Path) -> list[Path]:
    """The images in a folder and below it, in order of name. There must be one."""

    def fail(error: OSError) -> None:
        raise UserError(f"{error.filename} cannot be listed: {error.strerror}.")

    files = []
    for parent, subfolders, names in os.walk(folder, onerror=fail):
        subfolders[:] = sorted(name for name in subfolders if not is_clutter(name))
        files += [Path(parent, name) for name in sorted(filter(_is_image, names))]
    if not files:
        raise UserError(f"{folder} holds no images.")
    return files


def expand_images(paths: Iterable[Path]) -> list[Path]:
    """Files as they are given, and folders as the images in them."""
    return [file for path in paths for file in (image_files(path) if path.is_dir() else [path])]


def class_files(folder: Path) -> dict[str, list[Path]]:
    if folder.is_file() and folder.suffix.lower() in TABLE_SUFFIXES:
        listed: dict[str, list[Path]] = {}
        for row in read_table(folder):
            listed.setdefault(row.label, []).append(row.path)
        return dict(sorted(listed.items()))
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder of classes or a CSV file.")
    entries = sorted(entry for entry in folder.iterdir() if not is_clutter(entry.name))
    classes: dict[str, list[Path]] = {}
    for subfolder in filter(Path.is_dir, entries):
        # macOS stores an accent apart from its letter; users type them as one character.
        classes.setdefault(unicodedata.normalize("NFC", subfolder.name), []).extend(image_files(subfolder))
    if not classes:
        raise UserError(f"{folder} has no classes: it needs a subfolder of images for each class.")
    if loose := [entry.name for entry in entries if _is_image(entry.name) and entry.is_file()]:
        console.print(f"Passing over {len(loose)} images in {folder} that are in no class, such as {loose[0]}.")
    return dict(sorted(classes.items()))


def load_folder(config: DataConfig) -> ImageSet:
    folder = Path(config.source).expanduser().resolve()
    classes = class_files(folder)
    files = [file for members in classes.values() for file in members]

    def decode() -> Classes:
        pixels = track(map_ahead(lambda file: read_pixels(file, config), files), len(files), "Reading images")
        for name, members in classes.items():
            yield name, in_content_order(itertools.islice(pixels, len(members)))

    return cached_image_set([folder, pixel_format(config)], stamp(files), decode)

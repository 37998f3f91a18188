"""A dataset on disk, in any of the layouts in which benchmarks ship their own split."""

import json
import re
from pathlib import Path, PureWindowsPath

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import console, printable
from fewshot_jax.data.cache import digest, stamp
from fewshot_jax.data.collection import LabelledImage, collect_splits, decode_classes
from fewshot_jax.data.folder import image_files, labelled_files, part_folders
from fewshot_jax.data.image_set import PART_NAMES, Part, Splits
from fewshot_jax.data.listing import as_label, entries, is_image
from fewshot_jax.data.tables import LabelledFile, locate, read_table, read_text
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path

_CUB_IMAGES, _CUB_SPLIT = "images.txt", "train_test_split.txt"


def load_files(config: DataConfig, ways: int) -> Splits:
    """The splits of the folder or CSV file at `data.source`."""
    source = expand_path(config.source).resolve()
    files = dataset_files(source)
    root = source if source.is_dir() else source.parent
    content = digest([stamp((file.path for file in files), root), *((file.label, int(file.part)) for file in files)])
    return collect_splits(
        lambda: decode_classes([LabelledImage(*file) for file in files], config), content, source, config, ways
    )


def dataset_files(source: Path) -> list[LabelledFile]:
    """Each image with its label and its part. Where the data has no split of its own, all are in one part."""
    if not source.is_dir():
        return labelled_files(source)
    subfolders, files = entries(source)
    if parts := part_folders(subfolders):
        if others := [each.name for each in subfolders if each not in parts]:
            console.print(printable(f"Passing over {', '.join(others)} in {source}: only parts with classes are read."))
        return [file._replace(part=PART_NAMES[each.name.lower()]) for each in parts for file in labelled_files(each)]
    for suffix, read in ((".csv", read_table), (".json", _read_json_list), (".txt", _read_text_list)):
        lists = [file for file in files if file.suffix.lower() == suffix and file.stem.lower() in PART_NAMES]
        if len(lists) > 1:
            return [file._replace(part=PART_NAMES[each.stem.lower()]) for each in lists for file in read(each)]
    if {source / _CUB_IMAGES, source / _CUB_SPLIT} <= set(files):
        return _read_cub(source)
    return labelled_files(source)


def _read_text_list(listing: Path) -> list[LabelledFile]:
    """Each line is a class's folder, an image in its class's folder, or an image and its label."""
    files = []
    for number, line in enumerate(map(str.strip, read_text(listing).splitlines()), 1):
        where = f"{listing}, line {number}"
        pair = re.fullmatch(r"(.+?)[\s,]+([^\s,]+)", line)
        if is_image(Path(line)):
            image = locate(line, listing, where)
            files.append(LabelledFile(image, as_label(image.parent.name)))
        elif pair and is_image(Path(pair[1])):
            files.append(LabelledFile(locate(pair[1], listing, where), as_label(pair[2])))
        elif line:
            files += _class_folder(line, listing)
    return files


def _read_json_list(listing: Path) -> list[LabelledFile]:
    """A list of classes' folders, EasyFSL's `class_roots`, or the `image_names` of Chen et al. 2019.

    Their paths are those of another machine, so only the last names count.
    """
    try:
        content = json.loads(read_text(listing))
        if "image_names" in content:
            images = [PureWindowsPath(image) for image in content["image_names"]]
            return [
                LabelledFile(
                    locate(f"{each.parent.name}/{each.name}", listing, str(listing)), as_label(each.parent.name)
                )
                for each in images
            ]
        names = [
            PureWindowsPath(each).name for each in (content if isinstance(content, list) else content["class_roots"])
        ]
    except (json.JSONDecodeError, KeyError, TypeError):
        raise UserError(f"{listing} must hold a list of classes, or 'class_roots' or 'image_names'.") from None
    return [file for name in names for file in _class_folder(name, listing)]


def _class_folder(name: str, listing: Path) -> list[LabelledFile]:
    return [LabelledFile(file, as_label(name)) for file in image_files(locate(name, listing, str(listing)))]


def _read_cub(folder: Path) -> list[LabelledFile]:
    """CUB-200-2011 as it is published: one list numbers the images, and another marks those for training with 1."""

    def numbered(name: str) -> dict[str, str]:
        return dict(re.findall(r"^(\d+)\s+(.*\S)", read_text(folder / name), re.MULTILINE))

    marks, files = numbered(_CUB_SPLIT), []
    for number, path in numbered(_CUB_IMAGES).items():
        if marks.get(number) not in ("0", "1"):
            raise UserError(f"{folder / _CUB_SPLIT} does not mark image {number} with 0 or 1.")
        image = locate(path, folder / _CUB_IMAGES, f"{folder / _CUB_IMAGES}, image {number}")
        files.append(
            LabelledFile(image, as_label(image.parent.name), Part.TRAIN if marks[number] == "1" else Part.TEST)
        )
    return files

"""A folder with a subfolder of images for each class, or a CSV file that stands for one."""

from collections.abc import Iterable
from pathlib import Path

from fewshot_jax.console import console, printable
from fewshot_jax.data.image_set import PART_NAMES, Part
from fewshot_jax.data.listing import as_label, entries, files_below, images_among, is_image
from fewshot_jax.data.tables import TABLE_SUFFIXES, LabelledFile, read_table
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path


def image_files(folder: Path) -> list[Path]:
    """The images in a folder and below it, in order of name.

    Args:
        folder: where to look. Links are followed, and hidden files, thumbnails and bins are passed over.

    Returns:
        Their paths, which start with `folder`.

    Raises:
        UserError: if there is none.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for name in ("b.JPG", "a.png", "._a.png", "notes.txt"):
        ...         Path(folder, name).touch()
        ...     [file.name for file in image_files(Path(folder))]
        ['a.png', 'b.JPG']
    """
    if not (files := images_among(files_below(folder))):
        raise UserError(f"{folder} holds no images.")
    return files


def expand_images(paths: Iterable[Path]) -> list[Path]:
    """Files as they are given, and folders as the images in them.

    Args:
        paths: files and folders.

    Returns:
        The files, in order.

    Example:
        >>> [file.name for file in expand_images([Path("a.png")])]
        ['a.png']
    """
    return [file for path in paths for file in (image_files(path) if path.is_dir() else [path])]


def class_files(folder: Path | str) -> dict[str, list[Path]]:
    """Each class's image files.

    Args:
        folder: a folder with a subfolder for each class, or a CSV file of paths and labels.

    Returns:
        The files by label, in order of label. None is read yet, so copies are still among them.

    Raises:
        UserError: if it holds no classes, or holds `train/` and `val/` above them.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Path(folder, "cat").mkdir()
        ...     Path(folder, "cat", "1.jpg").touch()
        ...     {label: len(files) for label, files in class_files(folder).items()}
        {'cat': 1}
    """
    classes: dict[str, list[Path]] = {}
    for file in labelled_files(expand_path(folder)):
        classes.setdefault(file.label, []).append(file.path)
    return dict(sorted(classes.items()))


def labelled_files(folder: Path) -> list[LabelledFile]:
    """What `class_files` finds, as a row for each file."""
    if is_table(folder):
        return read_table(folder)
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder of classes or a CSV file of paths and labels.")
    subfolders, files = entries(folder)
    if parts := part_folders(subfolders):
        names = " and ".join(each.name for each in parts)
        raise UserError(f"{folder} holds {names}, which are parts of a dataset and not classes. Give {parts[0]}.")
    tables = [file for file in files if file.suffix.lower() == ".csv"]
    tables.sort(key=lambda table: PART_NAMES.get(table.stem.lower()) != Part.TRAIN)
    has_only_parts = len(subfolders) > 1 and all(each.name.lower() in PART_NAMES for each in subfolders)
    is_only_store = bool(tables) and [each.name.lower() for each in subfolders] == ["images"]
    if not subfolders or has_only_parts or is_only_store:
        advice = f"If {tables[0]} lists the labels, give that file." if tables else "Or give a CSV file of labels."
        raise UserError(f"{folder} has no classes: it needs a subfolder of images for each class. {advice}")
    if loose := list(filter(is_image, files)):
        console.print(printable(f"Passing over {len(loose)} images that are in no class, such as {loose[0]}."))
    return [LabelledFile(file, as_label(each.name)) for each in subfolders for file in image_files(each)]


def is_table(path: Path) -> bool:
    """Whether this is a file that may list paths and labels."""
    return path.suffix.lower() in TABLE_SUFFIXES and path.is_file()


def part_folders(subfolders: list[Path]) -> list[Path]:
    """Those that stand above the classes, as `train/` and `val/` do, the training part first.

    A lone `train/` among other folders is a class, as it is beside `bus/` and `car/`.
    """
    named = [each for each in subfolders if each.name.lower() in PART_NAMES]
    if len(named) < min(len(subfolders), 2):
        return []
    return sorted((each for each in named if entries(each)[0]), key=lambda each: PART_NAMES[each.name.lower()])

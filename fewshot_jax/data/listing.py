"""Finding the images in a folder as people keep it: with links, and with what their systems leave there."""

import os
import unicodedata
from pathlib import Path

from fewshot_jax.console import console, printable
from fewshot_jax.data.images import SUFFIXES
from fewshot_jax.errors import UserError

# The thumbnails, snapshots and bins of macOS, Windows, Linux, Python, and Synology's, QNAP's and NetApp's drives.
_CLUTTER = frozenset(
    {
        "__macosx",
        "network trash folder",
        "temporary items",
        "$recycle.bin",
        "recycler",
        "system volume information",
        "lost+found",
        "__pycache__",
        "@eadir",
        "@tmp",
        "@sharebin",
        "#recycle",
        "#snapshot",
        "@__thumb",
        "@recycle",
        "@recently-snapshot",
        "@transcode",
        "~snapshot",
    }
)
# Pictures that no reader here takes. They are passed over like any other file, but not without a word.
_UNREAD_SUFFIXES = frozenset(".arw .cr2 .cr3 .dcm .dng .exr .jp2 .jxl .nef .orf .psd .raf .rw2 .svg .tga".split())  # noqa: SIM905


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is something that a system left among the pictures."""
    return name.startswith(".") or name.lower() in _CLUTTER


def is_image(file: Path) -> bool:
    """Whether the name ends as a readable image's does."""
    return file.suffix.lower() in SUFFIXES


def as_label(name: str) -> str:
    """macOS stores an accent apart from its letter; users type them as one character."""
    return unicodedata.normalize("NFC", name)


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's subfolders and its files, in order of name, without clutter or links that lead back up to it."""
    subfolders: list[Path] = []
    files: list[Path] = []
    try:
        with os.scandir(folder) as scan:
            found = sorted((entry for entry in scan if not is_clutter(entry.name)), key=lambda entry: entry.name)
        for entry in found:
            path = folder / entry.name
            if not entry.is_symlink():
                (subfolders if entry.is_dir() else files).append(path)
            elif path.is_dir():
                if not any(above.samefile(path) for above in _with_parents(folder)):
                    subfolders.append(path)
            elif path.exists() or is_image(path):  # The reader names an image that is missing.
                files.append(path)
            else:
                console.print(f"Passing over {printable(path)}, a link that leads nowhere.")
    except OSError as error:
        raise UserError(f"{error.filename} cannot be listed: {error.strerror}.") from None
    return subfolders, files


def files_below(folder: Path) -> list[Path]:
    """The files in a folder and below it. Links are followed, and a folder that several lead to is listed once."""
    files, visited, waiting = [], set(), [folder]
    while waiting:
        current = waiting.pop()
        if (real := os.path.realpath(current)) not in visited:
            visited.add(real)
            subfolders, found = entries(current)
            files += found
            waiting += reversed(subfolders)
    return files


def images_among(files: list[Path]) -> list[Path]:
    """The readable images, with a note of pictures in other formats that have no readable twin."""
    images = list(filter(is_image, files))
    twins = {image.with_suffix("") for image in images}
    if unread := [
        file for file in files if file.suffix.lower() in _UNREAD_SUFFIXES and file.with_suffix("") not in twins
    ]:
        console.print(
            f"Passing over {len(unread)} pictures in formats that are not read, such as {printable(unread[0])}."
            " Convert them to TIFF, PNG or JPEG."
        )
    return images


def _with_parents(folder: Path) -> set[Path]:
    """Both as it was reached and as it really lies."""
    return {above for path in (Path(os.path.abspath(folder)), folder.resolve()) for above in (path, *path.parents)}  # noqa: PTH100

"""A CSV file of paths and labels, as spreadsheets save it and as benchmarks ship it."""

import collections
import csv
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fewshot_jax.console import console, printable
from fewshot_jax.data.image_set import PART_NAMES, Part
from fewshot_jax.data.images import SUFFIXES
from fewshot_jax.data.listing import as_label
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
LARGEST_TABLE_BYTES = 500 * 10**6
_ENCODINGS = ["utf-8", "cp1252"]  # What Excel, Numbers and Sheets write where no byte-order mark says otherwise.
_DELIMITERS = "\t;,|"
_BLANKS = " \N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
_SAMPLED_ROWS = 200
_PATH_HEADINGS = ("path", "filepath", "imagepath", "file", "filename", "image", "photo")
_LABEL_HEADINGS = ("label", "labels", "labelname", "classname", "class", "category")
_PART_HEADINGS = ("split", "set", "subset", "part", "partition")

Line = tuple[int, list[str]]  # Its number in the file, and its cells.


class LabelledFile(NamedTuple):
    """An image file with its label and, where the data comes divided, its part."""

    path: Path
    label: str
    part: Part = Part.TRAIN


def read_table(table: Path) -> list[LabelledFile]:
    """The rows of a CSV file of paths and labels.

    Args:
        table: the file. Its paths are absolute, or start from its folder or from `images/` there.

    Returns:
        A row for each image, in the file's order. Labels stay text.

    Raises:
        UserError: with the line, for a missing image or label, or if the label's column is in doubt.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Path(folder, "a.png").touch()
        ...     _ = Path(folder, "labels.csv").write_text("Label;Photo\\n007;a.png\\n")
        ...     [(row.path.name, row.label) for row in read_table(Path(folder, "labels.csv"))]
        [('a.png', '007')]
    """
    headings, lines = _below_headings(table, _lines(table))
    path, label, part = _columns(table, headings, lines)
    width = len(headings) or len(lines[0][1])

    rows = []
    for number, cells in lines:
        where = f"{table}, line {number}"
        if any(cells[width:]):
            raise UserError(f"{where} has more than {width} cells. Put quotes around a path or label with a comma.")
        cells = cells + [""] * (width - len(cells))
        if not cells[path]:
            raise UserError(f"{where} has no path. Fill it in, or delete the line.")
        file = locate(cells[path], table, where)
        if not cells[label]:
            raise UserError(f"{where}: {cells[path]} has no label. Fill it in, or delete the line.")
        part_name = "train" if part is None else cells[part].lower()
        if part_name not in PART_NAMES:
            raise UserError(f"{where}: the split is '{part_name}', not train, val or test.")
        rows.append(LabelledFile(file, _label(cells[label]), PART_NAMES[part_name]))
    _note_other_cases(table, {row.label for row in rows})
    return rows


def read_text(file: Path) -> str:
    """The text of a list or table, in any encoding that spreadsheets write."""
    from bs4.dammit import UnicodeDammit

    if file.stat().st_size > LARGEST_TABLE_BYTES:
        raise UserError(f"{file} is past the limit of {LARGEST_TABLE_BYTES // 10**6} MB for a list of images.")
    return UnicodeDammit(file.read_bytes(), user_encodings=_ENCODINGS).unicode_markup or ""


def locate(written: str, listing: Path, where: str) -> Path:
    """The file or folder that a list means, though it was written on Windows or macOS."""
    folder = listing.parent
    portable = written.replace("\\", "/")
    spellings = dict.fromkeys([written, *(unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))])
    for start in (folder, folder / "images", folder / "data", listing.with_suffix(""), Path()):
        for spelling in spellings:
            if os.path.exists(file := start / expand_path(spelling)):  # noqa: PTH110 (It is False for too long a name.)
                return file
    raise UserError(f"{where}: there is no {folder / portable}. Paths start from the folder of the list.")


def _names_image(cell: str) -> bool:
    return "." + cell.rpartition(".")[2].lower() in SUFFIXES and "." in cell


def _unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula, as in our own CSV output."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _label(cell: str) -> str:
    """Spaces that look alike in a spreadsheet must not make two classes."""
    return as_label(" ".join(cell.split()))


def _note_other_cases(table: Path, labels: set[str]) -> None:
    """They may be slips, but `A` and `a` may as well be two classes."""
    spellings = collections.defaultdict(list)
    for label in sorted(labels):
        spellings[label.casefold()].append(label)
    if alike := next((each for each in spellings.values() if len(each) > 1), None):
        console.print(printable(f"In {table}, '{alike[0]}' and '{alike[1]}' are two classes: capitals count."))


def _below_headings(table: Path, lines: list[Line]) -> tuple[list[str], list[Line]]:
    """The headings, if it has known ones, and the lines of data. Titles may stand above, and the headings may recur."""
    first = next((index for index, (_, cells) in enumerate(lines) if any(map(_names_image, cells))), None)
    if first is None:
        raise UserError(f"{table} names no images: it needs a column of paths, such as a/1.jpg, and one of labels.")
    for index in reversed(range(first)):
        headings = [re.sub(r"[\W_]", "", cell).lower() for cell in lines[index][1]]
        if set(headings) & {*_LABEL_HEADINGS, *_PATH_HEADINGS}:
            return headings, [line for line in lines[index:] if line[1] != lines[index][1]]
    return [], lines[first:]


def _lines(table: Path) -> list[Line]:
    """The lines that hold something, split at the delimiter that best sets an image's path apart."""
    text = read_text(table)

    def split(delimiter: str) -> Iterator[Line]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            if any(cells := [_unguarded(cell.strip(_BLANKS).strip()) for cell in row]):
                yield reader.line_num, cells

    def merit(delimiter: str) -> tuple[int, int]:
        rows = [cells for _, cells in itertools.islice(split(delimiter), _SAMPLED_ROWS) if len(cells) > 1]
        return sum(any(map(_names_image, cells)) for cells in rows), len(rows)

    try:
        return list(split(max(_DELIMITERS, key=merit)))
    except csv.Error as error:
        raise UserError(f"{table} is not a CSV file ({error}).") from None


def _columns(table: Path, headings: list[str], lines: list[Line]) -> tuple[int, int, int | None]:
    """Where the path, the label and the part are."""

    def headed(names: tuple[str, ...], among: list[int]) -> int | None:
        found = (index for name in names for index in among if headings[index : index + 1] == [name])
        return next(found, None)

    first = next(cells for _, cells in lines if any(map(_names_image, cells)))
    images = [index for index, cell in enumerate(first) if _names_image(cell)]
    path = headed(_PATH_HEADINGS, images)
    path = images[0] if path is None else path
    filled = {index for _, cells in lines for index, cell in enumerate(cells[: max(len(first), len(headings))]) if cell}
    part = headed(_PART_HEADINGS, [index for index, cell in enumerate(first) if cell.lower() in PART_NAMES])
    unheaded = {index for index, heading in enumerate(headings) if not heading}  # Such as pandas's index.
    others = sorted(filled - {*images, part} - unheaded)
    if (label := headed(_LABEL_HEADINGS, list(range(len(headings))))) is None:
        if len(others) != 1:
            raise UserError(
                f"{table} has {len(others)} columns that could hold the labels. It needs one, or a first line of"
                " headings that calls one 'label'."
            )
        label = others[0]
    return path, label, part

"""Copies of photos, in a folder for each class. No file is ever replaced."""

import hashlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fewshot_jax.console import track
from fewshot_jax.data.inputs import image_list
from fewshot_jax.errors import UserError
from fewshot_jax.files import check_writable, expand_path, folded
from fewshot_jax.storage.outputs import fingerprint, is_own, updating, write_output

if TYPE_CHECKING:
    from fewshot_jax.inference.learner import Learner, Prediction
    from fewshot_jax.inference.output import Row

UNKNOWN, UNSURE = "_unknown", "_unsure"
UNSURE_BELOW = 0.7
_LONGEST_NAME = 200  # In bytes. File systems take 255, which leaves room for a number or a digest.
# What some system forbids in a name, hides, or reads as a device.
_UNSAFE = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$|^$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))', re.IGNORECASE)
_NUMBERS = re.compile(r"( \(\d+\))+$")


def sort_photos(
    folder: str | Path,
    classifier: "Learner",
    photos: Iterable[str | Path],
    predictions: "Sequence[Prediction | Row] | None" = None,
    unsure_below: float = UNSURE_BELOW,
) -> list[Path]:
    """Copies each photo into its class's subfolder, or into `_unknown` or `_unsure`.

    A name that is taken gets a number. Sorting a photo again removes its earlier copy, unless someone has changed
    or moved that.

    Args:
        folder: where the subfolders go. It may hold earlier sorts and other files.
        classifier: a fitted classifier.
        photos: paths of image files. They stay where they are.
        predictions: what `classifier.classify(photos)` gave, if you have it already.
        unsure_below: the score under which a known photo is put apart. With 0, none is.

    Returns:
        The path of each photo's copy.

    Example:
        >>> import tempfile
        >>> from PIL import Image
        >>> from fewshot_jax import FewShotClassifier
        >>> photos = [Path(tempfile.mkdtemp(), "photo.png") for _ in range(2)]
        >>> Image.linear_gradient("L").save(photos[0])
        >>> Image.radial_gradient("L").save(photos[1])
        >>> classifier = FewShotClassifier("omniglot").fit(photos, ["slope", "dot"])
        >>> [copy.parent.name for copy in sort_photos(tempfile.mkdtemp(), classifier, photos, unsure_below=0)]
        ['slope', 'dot']
    """
    folder, given = expand_path(folder), image_list(photos)
    files = [expand_path(photo) for photo in given if isinstance(photo, str | os.PathLike)]
    if len(files) < len(given):
        raise UserError("Only files can be sorted: give paths, not arrays or PIL images.")
    check_sort_folder(folder, unsure_below)
    predictions = classifier.classify(files) if predictions is None else predictions
    names = folder_names(classifier.classes_.tolist())
    places = [
        folder / (UNKNOWN if not each.known else UNSURE if each.score < unsure_below else names[each.label])
        for each in predictions
    ]
    for place in set(places):
        check_writable(place / "photo")
    with updating(folder / UNKNOWN):
        return _copy(files, places, sorted(folder.glob("*/*")))


def check_sort_folder(folder: Path, unsure_below: float) -> None:
    """Refuses, before the photos are classified, a sort that could not be made."""
    if not 0 <= unsure_below <= 1:
        raise UserError(f"A score runs from 0 to 1, so photos cannot be unsure below {unsure_below}.")
    check_writable(folder / UNKNOWN / "photo")


def folder_names(labels: Sequence[Hashable]) -> dict[Hashable, str]:
    """For each label a name that every system takes, and tells from the others. An altered one ends in a digest."""
    uses = Counter(map(folded, [UNKNOWN, UNSURE, *map(str, labels)]))

    def name(label: Hashable) -> str:
        text = str(label)
        safe = _shortened(_UNSAFE.sub("_", "".join(each if each.isprintable() else "_" for each in text)))
        if safe == text and uses[folded(text)] == 1:
            return text
        return f"{safe}-{hashlib.sha256(ascii(label).encode()).hexdigest()[:8]}"

    return {label: name(label) for label in labels}


def _shortened(name: str) -> str:
    return name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")


def _likeness(file: Path) -> tuple[str, str | None]:
    """What a photo shares with its copies: its name but for any number, and its bytes."""
    return _family(file), fingerprint(file)


def _family(file: Path) -> str:
    return folded(_NUMBERS.sub("", _shortened(file.stem)) + file.suffix)


def _copy(files: Sequence[Path], places: Sequence[Path], present: Sequence[Path]) -> list[Path]:
    families = set(map(_family, files))
    spare: dict[tuple[str, str | None], list[Path]] = {}  # Earlier copies of these photos, among others.
    for file in present:
        if _family(file) in families:
            spare.setdefault(_likeness(file), []).append(file)
    taken = {folded(file) for file in present}
    numbers: Counter[Path] = Counter()

    def free_name(file: Path, place: Path) -> Path:
        while True:
            numbers[place / file.name] += 1
            number = numbers[place / file.name]
            name = place / f"{_shortened(file.stem)}{f' ({number})' if number > 1 else ''}{file.suffix}"
            if folded(name) not in taken:
                taken.add(folded(name))
                return name

    copies, likenesses = [], set()
    for file, place in track(zip(files, places, strict=True), len(files), "Sorting"):
        likenesses.add(likeness := _likeness(file))
        if copy := next((each for each in spare.get(likeness, ()) if each.parent == place), None):
            spare[likeness].remove(copy)
        else:
            copy = free_name(file, place)
            write_output(copy, "copy", file.read_bytes())
            os.utime(copy, ns=(file.stat().st_atime_ns, file.stat().st_mtime_ns))
        copies.append(copy)

    # An original may itself be a copy from an earlier sort. It stays, like any other.
    originals = {file.resolve() for file in files}
    for outdated in itertools.chain.from_iterable(spare.get(likeness, ()) for likeness in likenesses):
        if outdated.resolve() not in originals and is_own(outdated, "copy"):
            outdated.unlink()
    return copies

"""Cut an object out of photos: the one that they share, or the one that --example shows.

Writes a mask <stem>.png for each photo, and overlays.jpg with the doubtful ones first.
"""

import argparse
import collections
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fewshot_jax import command
from fewshot_jax.cli import plugins
from fewshot_jax.console import console
from fewshot_jax.errors import UserError, printable

if TYPE_CHECKING:
    from fewshot_jax.inference.mask_files import MaskFile

_BOX = re.compile(r"[(\[]?" + ",".join([r"\s*(-?\d+(?:\.\d*)?)\s*"] * 4) + r"[)\]]?")


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("segment", __doc__)
    parser.add_argument("folder", type=command.user_path, metavar="DIR", help="the photos")
    parser.add_argument("--out", required=True, type=command.user_path, metavar="DIR")
    parser.add_argument(
        "--example",
        nargs="+",
        action="extend",
        default=[],
        metavar="PHOTO MASK",
        help="a photo and its mask, or a box LEFT,TOP,RIGHT,BOTTOM in pixels; it may be given several times",
    )
    parser.add_argument("--model", default="coseg", help="a run's folder (default: the ready model coseg)")
    parser.add_argument("--precision", choices=command.PRECISIONS, help="of its encoder (default: int8 for coseg)")
    parser.add_argument("--cutouts", action="store_true", help="also write each object on a transparent ground")
    command.add_overwrite(parser)
    plugins.add_option(parser)
    return command.run(parser, _segment, argv)


def _segment(arguments: argparse.Namespace) -> int:
    if len(arguments.example) % 2:
        raise UserError("--example takes pairs: a photo, and then its mask or a box LEFT,TOP,RIGHT,BOTTOM.")
    photos, masks = map(command.user_path, arguments.example[::2]), map(_mask_or_box, arguments.example[1::2])
    examples = list(zip(photos, masks, strict=True))
    plugins.load(arguments.plugin)
    from fewshot_jax.inference.mask_files import SHEET, segment_folder

    written: list[MaskFile] = []
    errors: list[UserError] = []

    def report(error: UserError) -> None:
        console.print(f"error: {error}")
        errors.append(error)

    options = {"overwrite": arguments.overwrite, "on_mask": written.append, "on_error": report}
    options["precision"] = arguments.precision
    segment_folder(arguments.folder, arguments.out, arguments.model, arguments.cutouts, examples, **options)
    _list(written, "no such object" if examples else "no common object")
    if written:
        print(f"Overlays are in {printable(arguments.out / SHEET)}, the doubtful ones first.")
    return int(bool(errors))


def _mask_or_box(text: str) -> Path | list[float]:
    box = _BOX.fullmatch(text)
    return [float(edge) for edge in box.groups()] if box else command.user_path(text)


def _list(written: list["MaskFile"], absence: str) -> None:
    subjects = collections.Counter(each.subject for each in written if each.subject is not None)
    if len(subjects) > 1:
        counts = [str(subjects[subject]) for subject in sorted(subjects)]
        print(f"The folder holds {len(subjects)} subjects, in {', '.join(counts[:-1])} and {counts[-1]} photos.")
    for each in written:
        outcome = printable(each.mask) if each.found else f"{absence}, so its mask is empty"
        subject = f"subject {each.subject + 1}, " if each.subject is not None and len(subjects) > 1 else ""
        print(f"{printable(each.photo)}: {outcome} ({subject}confidence {each.confidence:.2f})")

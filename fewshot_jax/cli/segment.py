"""Cut the common object out of a set of photos.

Writes a mask <stem>.png for each photo, white on the object, and overlays.jpg to look at.
"""

import argparse
from collections.abc import Sequence

from fewshot_jax import command


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("segment", __doc__)
    parser.add_argument(
        "folder", type=command.user_path, metavar="DIR", help="two or more photos of one kind of object"
    )
    parser.add_argument("--out", required=True, type=command.user_path, metavar="DIR")
    parser.add_argument("--model", default="coseg", help="a run's folder (default: the ready model coseg)")
    parser.add_argument("--cutouts", action="store_true", help="also write each object on a transparent ground")
    return command.run(parser, _segment, argv)


def _segment(arguments: argparse.Namespace) -> None:
    from fewshot_jax.console import printable
    from fewshot_jax.inference.mask_files import SHEET, segment_folder

    masks = segment_folder(arguments.folder, arguments.out, arguments.model, arguments.cutouts)
    for photo, mask in masks.items():
        print(f"{printable(photo)}: {printable(mask) if mask else 'no common object, so its mask is empty'}")
    print(f"Overlays are in {arguments.out / SHEET}")

"""From a heap of unlabelled photos, choose those whose labels would teach the classifier most.

  fewshot-jax suggest --support examples/ heap/
  fewshot-jax suggest --classifier pets.safetensors heap/ --count 20 --csv > next.csv

The most useful comes first, with the classifier's present guess. The exit status is 1 if some images could not be read.
"""

import argparse
import sys
from collections.abc import Sequence

from fewshot_jax import command
from fewshot_jax.cli import fitting
from fewshot_jax.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("suggest", __doc__)
    parser.add_argument("images", nargs="+", type=command.user_path, metavar="IMAGE_OR_DIR")
    fitting.add_sources(parser)
    parser.add_argument("--count", type=command.positive, default=10, help="how many to choose (default: 10)")
    fitting.add_settings(parser)
    fitting.add_forms(parser)
    return command.run(parser, _suggest, argv)


def _suggest(arguments: argparse.Namespace) -> int:
    from fewshot_jax.console import console
    from fewshot_jax.data.folder import expand_images
    from fewshot_jax.inference.output import Row, write_rows

    fitting.check_sources(arguments)
    heap = expand_images(arguments.images)
    classifier = fitting.fitted(arguments, *fitting.labelled_files(arguments.support))
    fitting.print_estimate(arguments, classifier)
    errors: list[UserError] = []
    suggestions = classifier.suggest(heap, arguments.count, on_error=errors.append)
    for error in errors:
        console.print(f"error: {error}")
    rows = [Row(str(heap[each.index]), each.label, each.score, each.known) for each in suggestions]
    write_rows(sys.stdout, rows, arguments.form, [row.label for row in rows])
    return int(bool(errors))
